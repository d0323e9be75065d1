"""A stand-in for other makers' servers. A test sets its answers and reads its questions."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def sse(*chunks, ending="\n\n"):
    return "".join(f"data: {json.dumps(it, ensure_ascii=False)}{ending}" for it in chunks).encode()


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(None)

    def do_POST(self):
        self._answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def _answer(self, body):
        self.server.asked.append((self.path, self.headers, body))
        known = self.server.answers.get(self.path, (404, {"detail": "Not Found"}))
        status, answer = known(body) if callable(known) else known
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        answer = answer() if callable(answer) else answer
        with suppress(ConnectionError):
            self.wfile.write(answer if isinstance(answer, bytes) else json.dumps(answer).encode())

    def log_message(self, *_):
        pass


class ForeignServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        # For each path, a status and then bytes, JSON, or a function that gives either.
        # In place of both, there may be a function of the request's body.
        self.answers = {}
        self.asked = []
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def count(self, path):
        return sum(asked[0] == path for asked in self.asked)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
