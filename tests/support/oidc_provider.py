"""An OpenID Connect provider on 127.0.0.1 that insists on PKCE, and can be made to misbehave."""

import base64
import hashlib
import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import ECKey

CLIENT_ID, CLIENT_SECRET = "rockling", "s3cret +/:%"


def new_signing_key():
    return ECKey.generate_key("P-256", {"kid": "current"})


class Provider:
    def __init__(self):
        self.published_key = new_signing_key()
        self._grants = {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.issuer = f"http://127.0.0.1:{self._server.server_port}/realms/Home/"
        self.reset()

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def reset(self):
        names = ("authorization_endpoint", "token_endpoint", "userinfo_endpoint", "jwks_uri")
        self.description = {"issuer": self.issuer} | {name: self.issuer + name for name in names}
        self.claims = {"sub": "u-1", "preferred_username": "ada", "groups": ["/Admins"]}
        self.userinfo = {"sub": "u-1"}
        self.signing = ("ES256", self.published_key)
        self.client_secret = CLIENT_SECRET
        self.methods = ["client_secret_basic", "client_secret_post"]
        self.scopes = {"openid", "profile", "email", "groups"}
        self.description["scopes_supported"] = sorted(self.scopes)
        self.asked_scopes, self.tried_methods = [], []

    def answer(self, path, fields, headers):
        """The status, and the JSON or the address to go on to."""
        match path.removeprefix(urlsplit(self.issuer).path):
            case ".well-known/openid-configuration":
                return 200, self.description
            case "authorization_endpoint":
                self._grants[code := secrets.token_hex(8)] = fields
                self.asked_scopes.append(fields["scope"])
                back = {"code": code}
                if unassigned := set(fields["scope"].split()) - self.scopes:
                    back = {"error": "invalid_scope", "error_description": f"No {min(unassigned)}"}
                return (
                    302,
                    f"{fields['redirect_uri']}?{urlencode(back | {'state': fields['state']})}",
                )
            case "token_endpoint":
                return self._redeem(fields, headers.get("Authorization", ""))
            case "userinfo_endpoint" if headers.get("Authorization") == "Bearer access":
                return 200, self.userinfo
            case "jwks_uri":
                return 200, {"keys": [self.published_key.as_dict(private=False)]}
        return 404, {}

    def _redeem(self, form, authorization):
        # As Pocket ID before 2.7, it looks at the header only if the form names no client.
        if "client_id" in form:
            method, client = "client_secret_post", [form["client_id"], form.get("client_secret")]
        else:
            basic = base64.b64decode(authorization.removeprefix("Basic ")).decode()
            method, client = "client_secret_basic", [*map(unquote_plus, basic.split(":"))]
        self.tried_methods.append(method)
        if method not in self.methods:
            return 401, {"error": "invalid_client", "error_description": f"Not by {method}"}
        if client != [CLIENT_ID, self.client_secret]:
            return 401, {"error": "invalid_client", "error_description": "Wrong secret"}
        proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
        expected = {
            "client_id": CLIENT_ID,
            "redirect_uri": form["redirect_uri"],
            "code_challenge": proof.decode().rstrip("="),
            "code_challenge_method": "S256",
        }
        asked = self._grants.pop(form["code"], {})
        if not expected.items() <= asked.items():
            return 400, {"error": "invalid_grant"}
        now, (algorithm, key) = int(time.time()), self.signing
        claims = {"iss": self.issuer, "aud": CLIENT_ID, "iat": now, "exp": now + 600}
        claims |= {"nonce": asked["nonce"]} | self.claims
        token = jwt.encode({"alg": algorithm, "kid": "current"}, claims, key, [algorithm])
        return 200, {"id_token": token, "access_token": "access", "token_type": "Bearer"}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        fields = dict(parse_qsl(url.query or form))
        status, answer = self.server.provider.answer(url.path, fields, self.headers)
        self.send_response(status)
        if status == 302:
            self.send_header("Location", answer)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass
