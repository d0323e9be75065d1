"""A real HTTP server on 127.0.0.1 that plays Hugging Face, an Ollama registry and a file host.

with LoopbackHub() as hub:  # set HF_ENDPOINT to hub.url
    hub.add_repository("acme/tiny-GGUF", {"tiny-Q4_0.gguf": data})
    hub.fail("tiny-Q4_0.gguf", Status(429), Cut(1000))
"""

import hashlib
import json
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

COMMIT = "c0ffee" + "0" * 34
_BLOCK = 16_384


@dataclass
class Status:
    """Answer with this instead."""

    code: int
    headers: dict = field(default_factory=dict)
    body: bytes = b""


@dataclass
class Cut:
    """Close the connection at this offset of the file."""

    at: int


@dataclass
class Hold:
    """Go silent at this offset of the file until `release()`. Never released, it is a stall."""

    at: int
    reached: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)

    def release(self):
        self.released.set()


@dataclass
class Throttle:
    bytes_per_second: int


class Corrupt:
    """Flip the last byte."""


class IgnoreRange:
    """Send the whole file, whatever was asked."""


class NoLength:
    """Send no Content-Length."""


@dataclass
class Request:
    path: str
    query: str
    headers: dict  # lower-case names


class LoopbackHub:
    def __init__(self):
        self.requests = []
        self.page_size = 1000
        # A mirror may know files by their branch alone: any of "tree" (listings) and "resolve".
        self.by_branch_only = ()
        # Another LoopbackHub: weights and blobs are then redirected there, as to a CDN.
        self.storage = None
        # When set, the registry challenges for this token and hands it out at /token.
        self.registry_token = None
        self._files, self._trees, self._gates, self._faults, self._holds = {}, {}, {}, {}, []
        self._weights = set()
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self.host = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.host}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        for hold in self._holds:
            hold.release()
        self._server.shutdown()
        self._server.server_close()

    def add_file(self, name, data):
        """Returns its URL."""
        self._files[f"/files/{name}"] = data
        return f"{self.url}/files/{quote(name)}"

    def add_repository(self, name, files, *, token=None, base_model=None, sizes=None):
        """`files` maps any path to bytes; `token` gates them; `sizes` overrides the listing.

        Adding a name again moves its branch.
        """
        tags = [f"base_model:quantized:{base_model}"] if base_model else []
        info = {"id": name, "sha": COMMIT, "gated": "manual" if token else False, "tags": tags}
        self._files[f"/api/models/{name}/revision/main"] = json.dumps(info).encode()
        tree = self._trees[f"/api/models/{name}/tree/{COMMIT}"] = []
        for path, data in files.items():
            address = f"/{name}/resolve/{COMMIT}/{path}"
            self._files[address], self._gates[address] = data, token
            size = (sizes or {}).get(path, len(data))
            oid = hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()
            tree.append({"type": "file", "path": path, "size": size, "oid": oid})
            if path.endswith((".gguf", ".safetensors", ".rkllm", ".rknn")):
                tree[-1]["lfs"] = {"oid": hashlib.sha256(data).hexdigest(), "size": size}
                self._weights.add(address)

    def add_ollama_model(self, name, **layers):
        """For example `("library/tiny:1b", model=data)`. Returns the source to pull."""
        repository, tag = name.split(":")
        listed = []
        for kind, data in layers.items():
            digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
            self._files[f"/v2/{repository}/blobs/{digest}"] = data
            self._weights.add(f"/v2/{repository}/blobs/{digest}")
            media_type = f"application/vnd.ollama.image.{kind}"
            listed.append({"mediaType": media_type, "digest": digest, "size": len(data)})
        self._files[f"/v2/{repository}/manifests/{tag}"] = json.dumps({"layers": listed}).encode()
        return f"{self.host}/{name}"

    def fail(self, fragment, *faults):
        """Spend a fault, or a tuple of them, on each next request whose path has `fragment`.

        None lets one pass: resolving a plain URL asks for its file once before the download.
        """
        groups = [fault if isinstance(fault, tuple) else (fault,) for fault in faults]
        self._holds += [fault for group in groups for fault in group if isinstance(fault, Hold)]
        self._faults.setdefault(fragment, []).extend(groups)

    def requests_for(self, fragment):
        return [request for request in self.requests if fragment in request.path]

    def _admit(self, request):
        with self._lock:
            self.requests.append(request)
            queues = (q for fragment, q in self._faults.items() if q and fragment in request.path)
            return {type(fault): fault for fault in next(queues, [()]).pop(0)}

    def _answer(self, request):
        """A file's bytes, or a Status."""
        path, bearer = (
            request.path,
            request.headers.get("authorization", "").removeprefix("Bearer "),
        )
        if any(f"/{view}/{COMMIT}" in path for view in self.by_branch_only):
            return Status(404)
        path = re.sub(r"/(tree|resolve)/main\b", rf"/\1/{COMMIT}", path)
        if path == "/token":
            return json.dumps({"token": self.registry_token}).encode()
        if path.startswith("/v2/") and self.registry_token not in (None, bearer):
            challenge = f'Bearer realm="{self.url}/token",service="hub",scope="repository:x:pull"'
            return Status(401, {"WWW-Authenticate": challenge})
        if self._gates.get(path) not in (None, bearer):
            return Status(401, {"X-Error-Code": "GatedRepo"})
        if path in self._trees:
            return self._page(self._trees[path], request)
        if self.storage and path in self._weights:
            stored = self.storage.add_file(path.rpartition("/")[2], self._files[path])
            return Status(307, {"Location": stored})
        return self._files.get(path, Status(404))

    def _page(self, tree, request):
        start = int(parse_qs(request.query).get("cursor", [0])[0])
        path, end = request.path, start + self.page_size
        link = {"Link": f'<{self.url}{path}?cursor={end}>; rel="next"'} if end < len(tree) else {}
        return Status(200, link, json.dumps(tree[start:end]).encode())


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        """What huggingface_hub asks before it downloads a file."""
        answer = self.server.hub._answer(Request(unquote(self.path), "", {}))
        if isinstance(answer, Status):
            self._begin(answer.code, answer.headers)
        else:
            facts = {"ETag": hashlib.sha1(answer).hexdigest(), "Content-Length": len(answer)}
            self._begin(200, facts | {"X-Repo-Commit": COMMIT})

    def do_GET(self):
        hub, url = self.server.hub, urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(unquote(url.path), url.query, headers)
        faults = hub._admit(request)
        answer = faults.get(Status) or hub._answer(request)
        with suppress(ConnectionError):
            if isinstance(answer, Status):
                self._begin(answer.code, {"Content-Length": len(answer.body)} | answer.headers)
                self.wfile.write(answer.body)
            else:
                self._send_file(answer, faults)

    def log_message(self, *_):
        pass

    def _begin(self, code, headers):
        self.send_response(code)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_file(self, data, faults):
        start, headers = 0, {"ETag": f'"{hashlib.sha1(data).hexdigest()}"'}
        wanted = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        current = self.headers.get("If-Range") in (None, headers["ETag"])
        if wanted and current and IgnoreRange not in faults:
            start = int(wanted[1])
            if start >= len(data):
                self._begin(416, {"Content-Range": f"bytes */{len(data)}"})
                return
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        if NoLength not in faults:
            headers["Content-Length"] = len(data) - start
        if Corrupt in faults:
            data = data[:-1] + bytes([data[-1] ^ 0xFF])
        self._begin(206 if "Content-Range" in headers else 200, headers)
        if hold := faults.get(Hold):
            self._send_body(data[start : hold.at], faults)
            hold.reached.set()
            hold.released.wait()
            start = max(start, hold.at)
        self._send_body(data[start : faults[Cut].at if Cut in faults else None], faults)

    def _send_body(self, data, faults):
        for offset in range(0, len(data), _BLOCK):
            self.wfile.write(data[offset : offset + _BLOCK])
            if throttle := faults.get(Throttle):
                time.sleep(_BLOCK / throttle.bytes_per_second)
