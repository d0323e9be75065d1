"""Each kind of client, against a local HTTPS server with an authority of its own."""

import asyncio
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

from appliance.cli.client import Client
from appliance.core import http_client
from appliance.core.errors import RocklingError
from appliance.engines.remote.server import RemoteServer
from appliance.models.sources.client import make_client


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"1")


@pytest.fixture
def certificate(tmp_path):
    file = tmp_path / "server.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test"
    names = "subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-addext", names, "-keyout", file, "-out", file], check=True)
    return file


@pytest.fixture
def url(certificate, monkeypatch, tmp_path):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        address = f"https://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("ROCKLING_URL", address)
        monkeypatch.setenv("ROCKLING_HOME", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield address
        server.shutdown()
    http_client._read_authorities.cache_clear()


async def source(url):
    async with make_client() as client:
        return (await client.get(url)).json()


async def remote(url):
    return await RemoteServer(url, "").ask(url, None, int)


async def command_line(_):
    return Client().ask("GET", "/", int)


@pytest.mark.parametrize("ask", [source, remote, command_line])
@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_a_private_authority_is_trusted_once_named(url, certificate, monkeypatch, ask, variable):
    with pytest.raises((RocklingError, httpx.ConnectError)):
        asyncio.run(ask(url))
    monkeypatch.setenv(variable, str(certificate))
    http_client._read_authorities.cache_clear()  # As at a restart.
    assert asyncio.run(ask(url)) == 1
