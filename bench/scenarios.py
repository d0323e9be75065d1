"""The household's work. A scenario takes one or more samples from a running, warm server."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import msgspec

from bench import prompts
from bench.client import Chat, Reply
from bench.errors import BenchError, UnavailableError
from bench.processes import busy_loop, pss
from bench.results import Figure
from bench.servers.base import LocalServer, Server

_ESSAY_TOKENS = 96
_DEEP_TOKENS = 48
_REWRITE_TOKENS = 64
_ANSWER_TOKENS = 8
_PIECE_TOKENS = 16
_NEIGHBOUR_SECONDS = 10


class Visit:
    """One server's turn in one round. It remembers which apps the server has heard from."""

    def __init__(self, server: Server, seed: str) -> None:
        self.server = server
        self.seed = seed
        self.apps = [prompts.App(f"{seed}/app {number}") for number in range(5)]
        self._turns = Counter[prompts.App]()

    def local_server(self) -> LocalServer:
        if not isinstance(self.server, LocalServer):
            raise UnavailableError("it needs control of the server's process")
        return self.server

    def ask(self, chat: Chat) -> Reply:
        return self.server.endpoint.ask(chat, _ANSWER_TOKENS)

    def ask_as(self, app: prompts.App) -> Reply:
        """Sends the app's prompt with a new question."""
        self._turns[app] += 1
        return self.ask(app.chat(self._turns[app]))

    def introduce(self, app: prompts.App) -> None:
        if app not in self._turns:
            self.ask_as(app)

    def write(self, chat: Chat, tokens: int) -> Reply:
        # Without a seed, Rockling would draft each sample from the one before.
        reply = self.server.endpoint.ask(chat, tokens, seed=1)
        if reply.tokens != tokens:
            raise BenchError(
                f"the reply has {reply.tokens} tokens, not {tokens}, so rates would not "
                f"compare: {reply.text!r}"
            )
        return reply


def tokens_per_second(replies: Sequence[Reply]) -> float:
    """Timed from the request: from the first chunk, tokens held back for it would come free."""
    seconds = max(reply.ended for reply in replies) - min(reply.sent for reply in replies)
    return sum(reply.tokens for reply in replies) / seconds


def _wait_ms(reply: Reply) -> float:
    return 1000 * (reply.first_token - reply.sent)


def _in_background(work: Callable[[Chat], Reply], chats: Sequence[Chat]) -> list[Future[Reply]]:
    pool = ThreadPoolExecutor(len(chats))
    replies = [pool.submit(work, chat) for chat in chats]
    pool.shutdown(wait=False)  # Or Ctrl-C would have to wait for the replies.
    return replies


def _together(work: Callable[[Chat], Reply], chats: Sequence[Chat]) -> list[Reply]:
    return [reply.result() for reply in _in_background(work, chats)]


def _writing_speed(visit: Visit, chats: Sequence[Chat], tokens: int, samples: int) -> list[float]:
    _together(visit.ask, chats)  # With the prompts cached, the time is that of writing alone.
    write = partial(visit.write, tokens=tokens)
    return [tokens_per_second(_together(write, chats)) for _ in range(samples)]


def decode(visit: Visit) -> list[float]:
    return _writing_speed(visit, prompts.ESSAYS[:1], _ESSAY_TOKENS, samples=5)


def neighbour(visit: Visit) -> list[float]:
    visit.local_server()  # A busy loop here would take no core from a server elsewhere.
    visit.ask(chat := prompts.ESSAYS[0])
    replies: list[Reply] = []
    with busy_loop():
        # In pieces, since a server that takes seconds a token would need minutes for the whole.
        deadline = time.monotonic() + _NEIGHBOUR_SECONDS
        while len(replies) < _ESSAY_TOKENS // _PIECE_TOKENS and time.monotonic() < deadline:
            replies.append(visit.write(chat, _PIECE_TOKENS))
    return [tokens_per_second(replies)]


def memory(visit: Visit) -> list[float]:
    server = visit.local_server()
    visit.write(prompts.ESSAYS[0], _ESSAY_TOKENS)
    return [pss(server.process)]


def four(visit: Visit) -> list[float]:
    return _writing_speed(visit, prompts.ESSAYS, _ESSAY_TOKENS, samples=3)


def rewrite(visit: Visit) -> list[float]:
    return _writing_speed(visit, [prompts.REWRITE], _REWRITE_TOKENS, samples=5)


def _fill_form(visit: Visit, chat: Chat) -> float:
    form = {"name": "command", "strict": True, "schema": prompts.FORM_SCHEMA}
    reply = visit.server.endpoint.ask(
        chat, 256, response_format={"type": "json_schema", "json_schema": form}
    )
    try:
        msgspec.json.decode(reply.text, type=prompts.Form)
    except msgspec.DecodeError as error:
        raise BenchError(f"the reply does not fit the schema ({error}): {reply.text!r}") from error
    return 1000 * (reply.ended - reply.sent)


def schema(visit: Visit) -> list[float]:
    first, *others = prompts.commands(visit.seed, 6)
    visit.ask(first)  # Leaves the system prompt cached, and none of the timed sentences.
    return [_fill_form(visit, chat) for chat in others]


def deep(visit: Visit) -> list[float]:
    return _writing_speed(visit, [prompts.DEEP_ESSAY], _DEEP_TOKENS, samples=5)


def cold(visit: Visit) -> list[float]:
    return [_wait_ms(visit.ask_as(app)) for app in visit.apps]


def apps(visit: Visit) -> list[float]:
    for app in visit.apps:
        visit.introduce(app)
    return [_wait_ms(visit.ask_as(app)) for app in visit.apps]


def _wait_behind_a_document(visit: Visit, speakers: Sequence[prompts.App]) -> float:
    """The apps speak in turn. Then a document comes, and a command from the last of them."""
    for app in speakers:
        visit.ask_as(app)
    voice = speakers[-1]
    (filing,) = _in_background(visit.ask, [prompts.document(f"{voice.seed}/document")])
    time.sleep(0.5)
    command = visit.ask_as(voice)
    filing.result()
    return _wait_ms(command)


def busy(visit: Visit) -> list[float]:
    """llama-server reads prompts in the order of their slots, so both orders are measured.

    Four apps fill its four slots. The document takes the slot of the one that spoke first, so
    when the first and the last change places, the document and the command do too.
    """
    first, *middle, last = visit.apps[:4]
    orders = [first, *middle, last], [last, *middle, first]
    return [_wait_behind_a_document(visit, speakers) for speakers in orders]


def restart(visit: Visit) -> list[float]:
    server, voice = visit.local_server(), visit.apps[0]
    visit.introduce(voice)
    started = server.restart()
    return [1000 * (visit.ask_as(voice).first_token - started)]


@dataclass(frozen=True)
class Scenario:
    measure: Callable[[Visit], list[float]]
    unit: str
    meaning: str = ""
    # The slowest scenarios sit out the later rounds, or a run would take an hour.
    max_rounds: int | None = None
    distinct_cases: bool = False

    @property
    def figure(self) -> Figure:
        return Figure(self.measure.__name__, self.unit, self.meaning, self.distinct_cases)

    def runs_in(self, round_number: int) -> bool:
        return self.max_rounds is None or round_number < self.max_rounds


# The order matters: `memory` runs before any cache fills, and `cold` before any app is known.
SCENARIOS = [
    Scenario(decode, "tokens/s"),
    Scenario(memory, "MB", "(PSS)"),
    Scenario(four, "tokens/s", "in all"),
    Scenario(rewrite, "tokens/s"),
    Scenario(schema, "ms", "in all"),
    Scenario(cold, "ms", "to first token", max_rounds=4),
    Scenario(apps, "ms", "to first token", max_rounds=4),
    Scenario(busy, "ms", "to first token", max_rounds=2, distinct_cases=True),
    Scenario(restart, "ms", "from start to first token", max_rounds=2),
    Scenario(deep, "tokens/s"),
    Scenario(neighbour, "tokens/s", "beside a busy loop", max_rounds=3),
]
