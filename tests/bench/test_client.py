import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from bench.client import Endpoint
from bench.errors import BenchError
from bench.prompts import GREETING
from bench.rounds import Comparison
from bench.scenarios import SCENARIOS
from bench.servers.base import RemoteServer


def delta(**fields):
    return {"choices": [{"index": 0, "delta": fields}]}


def usage(tokens, prompt_tokens=30):
    return {"choices": [], "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": tokens}}


class Scripted(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, request))
        self.send_response(400 if "response_format" in request else self.server.status)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        events = [": ping", *(f"data: {json.dumps(c)}" for c in self.server.chunks), "data: [DONE]"]
        stream = "".join(f"{event}\n\n" for event in events).encode()
        # HTTP chunks that end in mid-event, as a proxy may cut them.
        pieces = [stream[start : start + 50] for start in range(0, len(stream), 50)]
        self.wfile.write(b"".join(b"%x\r\n%s\r\n" % (len(p), p) for p in [*pieces, b""]))
        self.close_connection = True

    def log_message(self, *_):
        pass


@pytest.fixture
def serve():
    servers = []

    def serve(*chunks, status=200):
        server = HTTPServer(("127.0.0.1", 0), Scripted)
        server.chunks, server.status, server.requests = chunks, status, []
        server.endpoint = Endpoint(f"http://127.0.0.1:{server.server_port}", "tiny")
        Thread(target=server.serve_forever, args=[0.01]).start()
        servers.append(server)
        return server

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()


def compare(scenarios, **servers):
    remotes = [RemoteServer(name, server.endpoint) for name, server in servers.items()]
    chosen = [scenario for scenario in SCENARIOS if scenario.figure.scenario in scenarios]
    results = Comparison(remotes, chosen).run(rounds=5, seed=1)
    return {figure.scenario: series for figure, series in results.items()}


def test_tokens_are_counted_from_usage_and_not_from_chunks(serve):
    server = serve(
        delta(role="assistant", content=""),
        delta(content="Good morning"),
        delta(content=" to you all"),
        usage(5),
    )
    reply = server.endpoint.ask(GREETING, 5)
    assert (reply.text, reply.tokens, reply.prompt_tokens) == ("Good morning to you all", 5, 30)


@pytest.mark.parametrize("suffix", ["", "/", "/v1", "/v1/"])
def test_the_request_is_greedy_and_asks_for_usage(serve, suffix):
    server = serve(delta(content="Hi"), usage(1))
    Endpoint(server.endpoint.url + suffix, "tiny").ask(GREETING, 1)
    [(path, request)] = server.requests
    assert path == "/v1/chat/completions"
    assert (request["temperature"], request["stream_options"]) == (0, {"include_usage": True})


@pytest.mark.parametrize(
    ("chunks", "status", "verdict", "reason"),
    [
        ([], 400, "refused", "HTTP 400"),
        ([], 500, "failed", "HTTP 500"),
        ([delta(content=""), usage(1)], 200, "failed", "no text"),
        ([delta(content="Hi")], 200, "failed", "without usage"),
        ([delta(content="Hi"), {"error": {"message": "it died"}}], 200, "failed", "it died"),
        (["nonsense"], 200, "failed", "no usable reply"),
    ],
)
def test_a_bad_reply_is_named(serve, chunks, status, verdict, reason):
    with pytest.raises(BenchError, match=reason) as caught:
        serve(*chunks, status=status).endpoint.ask(GREETING, 1)
    assert caught.value.verdict == verdict


def test_a_missing_figure_leaves_the_others_standing(serve):
    results = compare(["memory", "schema", "cold", "busy"], one=serve(delta(content="A"), usage(1)))
    assert results["memory"]["one"].error.verdict == "not measured"
    assert results["schema"]["one"].error.verdict == "refused"
    assert len(results["cold"]["one"].rounds) == 4
    assert len(results["busy"]["one"].rounds) == 2


def test_a_reply_that_stops_early_gives_no_rate(serve):
    full, short = (serve(delta(content="A"), usage(tokens)) for tokens in (96, 40))
    decode = compare(["decode"], full=full, short=short)["decode"]
    assert decode["full"].summary
    assert "40 tokens, not 96" in str(decode["short"].error)


def test_a_server_with_another_chat_template_is_not_compared(serve):
    right, wrong = (serve(delta(content="A"), usage(1, prompt_tokens=n)) for n in (30, 12))
    cold = compare(["cold"], right=right, wrong=wrong)["cold"]
    assert cold["right"].summary
    assert "chat template" in str(cold["wrong"].error)


def test_every_round_has_cold_prompts_of_its_own_and_the_same_for_all_servers(serve):
    one, two = (serve(delta(content="A"), usage(1)) for _ in range(2))
    compare(["cold"], one=one, two=two)
    assert one.requests == two.requests
    chats = [request["messages"] for _, request in one.requests]
    assert len({chat[0]["content"] for chat in chats if chat != GREETING}) == 4 * 5
