"""The one set-up of httpx. All clients trust the same authorities, and none follows redirects."""

import functools
import ssl
from typing import Any, TypeVar

import httpx

from appliance import __version__
from appliance.core.errors import RemoteError, RocklingError, SourceError
from appliance.core.home import variable

Client = TypeVar("Client", httpx.Client, httpx.AsyncClient)

# Sizes, ranges and digests all count the bytes as stored.
_HEADERS = {"User-Agent": f"rockling/{__version__}", "Accept-Encoding": "identity"}
_BUNDLE_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def internet_client(**options: Any) -> httpx.AsyncClient:
    """Uses the environment's proxy. The first call blocks while it reads the certificates."""
    authorities = trusted_authorities()
    try:
        return httpx.AsyncClient(headers=_HEADERS, verify=authorities, **options)
    except (ImportError, ValueError, httpx.InvalidURL):
        raise SourceError(
            "The proxy cannot be used. Set HTTPS_PROXY, HTTP_PROXY and ALL_PROXY "
            "to an http:// or https:// address, or unset them."
        ) from None


def direct_client(kind: type[Client], url: str, **options: Any) -> Client:
    """For `url` alone. A proxy is for the internet, and must see neither prompts nor keys."""
    nobody = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Plain HTTP need not read the certificates.
    authorities = nobody if url.startswith("http:") else trusted_authorities(RemoteError)
    return kind(headers=_HEADERS, verify=authorities, trust_env=False, **options)


def trusted_authorities(failure: type[RocklingError] = SourceError) -> ssl.SSLContext:
    try:
        return _read_authorities(*filter(None, map(variable, _BUNDLE_VARIABLES)))
    except OSError as error:
        raise failure(
            f"Cannot read the trusted certificates: {error.strerror or error}. "
            "Check SSL_CERT_FILE, REQUESTS_CA_BUNDLE and CURL_CA_BUNDLE."
        ) from None


@functools.cache  # The daemon would read them all again at each look for a sleeping server.
def _read_authorities(*bundles: str) -> ssl.SSLContext:
    context = httpx.create_ssl_context()  # This reads SSL_CERT_FILE and SSL_CERT_DIR.
    context.load_default_certs()
    for bundle in bundles:
        context.load_verify_locations(bundle)
    return context
