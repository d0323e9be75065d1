"""Who gets in without a key or a login: the household, but no web page that it visits."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlsplit

from appliance.access.addresses import Address, is_at_home, parse_address, within
from appliance.core.errors import ForbiddenError, UnauthorizedError
from appliance.settings.appliance import Config

_HOME_DOMAINS = (
    *(".local", ".lan", ".home", ".home.arpa", ".internal", ".localdomain"),
    *(".fritz.box", ".ts.net"),
)
_DESKTOP_SCHEMES = ("app", "tauri", "vscode-webview")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
_FORWARDING_HEADERS = (
    *("x-forwarded-for", "x-forwarded-host", "x-forwarded-proto"),
    *("forwarded", "x-real-ip", "cf-connecting-ip"),
)
_SEND_A_KEY = "Send a key from `rockling key create NAME`, as `Authorization: Bearer KEY`"


@dataclass
class ClientInfo:
    """Where a request comes from, as far as that can be believed."""

    peer: str
    headers: Mapping[str, str]
    config: Config

    @cached_property
    def ip(self) -> Address | None:
        """None if a proxy hides it."""
        if not self._is_forwarded:
            return parse_address(self.peer)
        if not self._is_from_listed_proxy:
            return None
        # Each proxy appends whom it heard from, so only the right-hand end can be believed.
        for hop in reversed(self.headers.get("x-forwarded-for", "").split(",")):
            client = parse_address(hop)
            if not within(client, self.config.trusted_proxies):
                break
        return client

    @property
    def address(self) -> str:
        """For the owner to read."""
        return str(self.ip or parse_address(self.peer) or "")

    @property
    def host(self) -> str:
        return self.headers.get("host", "").lower()

    @property
    def is_encrypted(self) -> bool:
        told = self.headers.get("x-forwarded-proto", "").partition(",")[0].strip().lower()
        if told and self._is_from_listed_proxy:
            return told == "https"
        return self._page.startswith("https://") and self.is_from_own_page

    @property
    def origin(self) -> str:
        """The appliance's address, as the caller sees it."""
        return f"{'https' if self.is_encrypted else 'http'}://{self.host}"

    @property
    def is_from_own_page(self) -> bool:
        """Or from no page at all. Following a link counts, since the linking page sees nothing."""
        if "origin" in self.headers:
            scheme, _, place = self._page.partition("://")
            port = _DEFAULT_PORTS.get(scheme)
            return bool(port and place.removesuffix(port) == self.host.removesuffix(port))
        is_foreign = self.headers.get("sec-fetch-site") in ("same-site", "cross-site")
        return not is_foreign or self.headers.get("sec-fetch-mode") == "navigate"

    def check_household(self) -> None:
        """For the app routes."""
        if self.config.require_keys:
            raise UnauthorizedError(
                f"The owner requires keys, and this request has no valid one. {_SEND_A_KEY}, "
                "or turn that off: rockling config require_keys=false"
            )
        self._check_address()
        self._check_host()
        if "origin" in self.headers and not self._is_from_allowed_page:
            raise ForbiddenError(
                f"The web page at {self._page[:100]!r} may not call Rockling. If it is yours, "
                f"{self._listing('allowed_origins', 'ORIGIN')}"
            )

    def check_visitor(self) -> None:
        """For the way to a login, which is open to any network."""
        self._check_host()
        if not self.is_from_own_page:
            raise ForbiddenError(
                "Only the panel's own pages may log in. If this is one, and it is behind a "
                "reverse proxy, have the proxy pass the Host header on unchanged."
            )

    def check_manager(self, refusal: str) -> None:
        """For Ollama's routes that change what is installed, after the app routes' own rule."""
        is_listed = within(self.ip, self.config.allowed_managers)
        if is_listed and self.is_from_own_page:
            return
        remedy = "Or give this app an owner's key, from `rockling key create NAME --owner`."
        if self.ip and self.is_from_own_page:
            listing = self._listing("allowed_managers", self.address)
            remedy += f" To let all at {self.address} manage models without one, {listing}"
        # Not a 401: Ollama's command line would hide the message, and ask to sign in at ollama.com.
        raise ForbiddenError(f"{refusal} {remedy}")

    def _check_address(self) -> None:
        if is_at_home(self.ip):
            return
        proxy = self.address
        if self.ip or not self._is_forwarded:
            reason = f"This request comes from outside the home network. {_SEND_A_KEY}."
        elif self._is_from_listed_proxy:
            reason = (
                f"The proxy at {proxy} does not say whose request this is. {_SEND_A_KEY}, or "
                "have the proxy add X-Forwarded-For."
            )
        else:
            reason = (
                f"This request was forwarded by {proxy}, which is not a listed proxy. "
                f"{_SEND_A_KEY}, or {self._listing('trusted_proxies', proxy)}"
            )
        raise UnauthorizedError(reason)

    def _check_host(self) -> None:
        name = hostname(self.host)
        is_local = "." not in name or name.endswith(_HOME_DOMAINS) or parse_address(name)
        if not is_local and name not in map(hostname, self.config.allowed_hosts):
            raise ForbiddenError(
                f"The host name {name[:100]!r} is not a home network's. If it is yours, "
                f"{self._listing('allowed_hosts', 'NAME')}"
            )

    def _listing(self, setting: str, entry: str) -> str:
        """The command would replace what is listed already, which a stranger must not see."""
        if getattr(self.config, setting):
            return f"add it to the others in the setting {setting}."
        return f"list it: rockling config {setting}={entry}"

    @property
    def _page(self) -> str:
        return self.headers.get("origin", "").lower()

    @property
    def _is_from_allowed_page(self) -> bool:
        scheme, _, place = self._page.partition("://")
        return (
            scheme in _DESKTOP_SCHEMES
            or self.is_from_own_page
            or hostname(self._page) in ("localhost", "127.0.0.1", "::1")
            or any(_names_page(entry, scheme, place) for entry in self.config.allowed_origins)
        )

    @property
    def _is_forwarded(self) -> bool:
        return any(name in self.headers for name in _FORWARDING_HEADERS)

    @property
    def _is_from_listed_proxy(self) -> bool:
        return within(parse_address(self.peer), self.config.trusted_proxies)


def hostname(text: str) -> str:
    try:
        return (urlsplit(text if "://" in text else f"//{text}").hostname or "").rstrip(".")
    except ValueError:
        return text


def _names_page(entry: str, scheme: str, place: str) -> bool:
    """A pasted address may carry a path or the default port, and a typed one no scheme."""
    listed_scheme, _, rest = entry.strip().lower().rpartition("://")
    listed_place = rest.partition("/")[0].removesuffix(_DEFAULT_PORTS.get(scheme, ""))
    return bool(place) and listed_scheme in ("", scheme) and listed_place == place
