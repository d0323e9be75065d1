"""Puts a model through what apps do to it, over the same HTTP routes, and times that."""

import secrets
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import cycle, takewhile
from typing import Any

from appliance.board.findings import Finding, Verdict
from appliance.cli.client import Client, segment
from appliance.core.errors import BadReplyError, RocklingError
from appliance.core.recent_log import LogLine
from appliance.status.request_views import RequestView
from appliance.status.views import ModelDetails, StatusView

_FILLER = "A rockling is a slender fish that hides under stones on northern shores. "
# About 400 tokens: the NPU saves no prefix of under 256.
_LONGEST_FILLER = 1800
_SHORT_TASK = "Name three colours."
_NEXT_TURN = ("It is slender.", "Go on.")
_LONG_TASK = "Count from 1 to 1000, and leave no number out."
# The driver averages its load over one second.
_SECONDS_BEFORE_ABORT = 1.2
_MOST_EVENTS_BEFORE_ABORT = 64
_IF_IT_RECURS = "Try again with the model's `temperature` set to 0. If it recurs, report a bug."
_NOT_COMPARED = "Answers vary here, so they were not compared."
_LONG_PROMPT_TOKENS, _ROOM_FOR_A_REPLY = 2000, 200
_THINKING_TASK, _THINKING_TOKENS = "What is 7 plus 5?", 1024
# What the NPU's engine logs as it works around its runtime, which no reply shows.
_NEEDS_FILES = "does not reuse its last prompt"
_ASKED_TO_GO_ON = "stopped at the end of a thought"
_NEEDS_A_TOKENIZER = "Import the model with its tokenizer: rockling import PATH --tokenizer DIR"
_READS_EVERYTHING = "Some models cannot reuse a prompt. For long prompts, choose another."


@dataclass
class _TimedReply:
    text: str
    first_token: float
    seconds: float
    prompt_tokens: int
    cached: int
    written: int


class SelfTest:
    def __init__(self, client: Client, model: ModelDetails) -> None:
        self.measurements: dict[str, float] = {}
        self.busy_status: StatusView | None = None
        self._client = client
        self._model = model
        self._repeatable = False
        self._context = model.context or 0
        self._length = min(_LONGEST_FILLER, self._context // 3)
        self._prompt = _new_prompt(self._length)

    def run(self) -> Iterator[Finding]:
        """Each step builds on the one before, so a failure ends them."""
        steps = {
            "load": self._load,
            "generation": self._generate,
            "abort": self._abort,
            "reuse": self._reuse_the_last,
            "cache": self._reuse,
            "interruption": self._interrupt_a_chat,
            "long_prompt": self._read_a_long_prompt,
            "thinking": self._think,
        }
        for name, step in steps.items():
            try:
                yield Finding(name, *step())
            except RocklingError as error:
                yield Finding(name, "failure", error.message)
                return

    def _load(self) -> Verdict:
        began = time.monotonic()
        self._client.admin("PUT", f"/loaded/{segment(self._model.name)}")
        if self._model.state == "loaded":
            return Verdict("ok", "The model was loaded already.")
        seconds = self._note("load_seconds", time.monotonic() - began)
        return Verdict("ok", f"The model loaded in {seconds:.2f} s.")

    def _generate(self) -> Verdict:
        self._cold = answer = self._ask(self._prompt, 48)
        seconds = self._note("first_token_seconds", answer.first_token)
        message = f"The reply began after {seconds:.2f} s"
        if read := answer.prompt_tokens - answer.cached:
            rate = self._note("prompt_tokens_per_second", read / answer.first_token)
            message += f" ({read} tokens read, {rate:.0f} a second)"
        written = answer.written
        if written < 2:
            return Verdict("warning", f"{message}, and was too short to time.", _IF_IT_RECURS)
        rate = self._note("tokens_per_second", (written - 1) / (answer.seconds - seconds))
        return Verdict("ok", f"{message}, and had {written} tokens ({rate:.1f} a second).")

    def _abort(self) -> Verdict:
        """An engine shows that it has stopped by giving the next answer, soon and untainted."""
        # RKLLM 1.2 ignores a request's temperature, and then no two answers can be compared.
        before, again = (self._ask(_SHORT_TASK, 16).text for _ in range(2))
        self._repeatable = before == again
        with closing(self._events(_LONG_TASK, 100_000)) as events:
            request_id = self._listen_briefly(events)
            self.busy_status = self._client.admin("GET", "/status", StatusView)
            running = self._client.admin("GET", "/requests", list[RequestView])
        after = self._ask(_SHORT_TASK, 16)
        if not any(request_id.endswith(request.id) for request in running):
            remedy = "Try a model that writes longer replies, or a larger `context`."
            return Verdict("warning", "The reply ended before it could be stopped.", remedy)
        if self._repeatable and after.text != before:
            message = "After a reply was stopped, the same question got another answer."
            return Verdict("warning", message, _IF_IT_RECURS)
        seconds = self._note("after_abort_seconds", after.first_token)
        message = f"A reply was stopped, and the next began {seconds:.2f} s later."
        return Verdict("ok", message if self._repeatable else f"{message} {_NOT_COMPARED}")

    def _reuse_the_last(self) -> Verdict:
        """On the NPU, whether the runtime builds on its last prompt when it is given tokens."""
        self._ask(turns := [_new_prompt(self._length)], 4)
        verdict = self._carry_on(turns, "In a chat's next turn", "reused_tokens")
        if verdict.level == "ok" and self._has_logged(_NEEDS_FILES):
            message = f"{verdict.message} That took a file, since the runtime reuses none itself."
            return Verdict("warning", message, "Try another `rkllm_version`, and report this.")
        return verdict

    def _interrupt_a_chat(self) -> Verdict:
        self._ask(turns := [_new_prompt(self._length), *_NEXT_TURN], 4)
        self._ask(_SHORT_TASK, 4)
        return self._carry_on(turns, "After another app's request", "resumed_tokens")

    def _carry_on(self, turns: list[str], when: str, measurement: str) -> Verdict:
        reply = self._ask([*turns, *_NEXT_TURN], 4)
        if not reply.prompt_tokens:
            return Verdict("warning", "The engine counted no prompt tokens.", _NEEDS_A_TOKENIZER)
        cached = self._note(measurement, reply.cached)
        message = f"{when}, {cached} of {reply.prompt_tokens} tokens were reused."
        if cached < reply.prompt_tokens / 2:
            return Verdict("warning", message, _READS_EVERYTHING)
        return Verdict("ok", message)

    def _read_a_long_prompt(self) -> Verdict:
        """A voice assistant's is about as long. Both reading and writing slow down with length."""
        tokens, needed = _LONG_PROMPT_TOKENS, _LONG_PROMPT_TOKENS + _ROOM_FOR_A_REPLY
        if self._context < needed or not self._cold.prompt_tokens:
            message = f"A prompt of {tokens} tokens cannot be counted, or cannot fit."
            return Verdict("warning", message, f"It needs a tokenizer and a `context` of {needed}.")
        reply = self._ask(_new_prompt(tokens * len(self._prompt) // self._cold.prompt_tokens), 16)
        seconds = self._note("long_prompt_seconds", reply.first_token)
        message = f"Reading {self._note('long_prompt_tokens', reply.prompt_tokens)} tokens took "
        message += f"{seconds:.1f} s."
        if reply.written > 1:
            rate = (reply.written - 1) / (reply.seconds - reply.first_token)
            message += f" It then wrote {self._note('long_tokens_per_second', rate):.1f} a second."
        return Verdict("ok", message)

    def _think(self) -> Verdict:
        """Some runtimes are reported to take the end of a thought for that of the reply."""
        if self._model.kind != "chat":
            return Verdict("ok", "The model does not think first.")
        messages = [{"role": "user", "content": _THINKING_TASK}]
        options = {"reasoning_effort": "low", "max_tokens": _THINKING_TOKENS}
        thought, ending = False, None
        with closing(self._client.complete(self._model.name, messages, **options)) as events:
            for choice in (event["choices"][0] for event in events if event["choices"]):
                thought |= bool(choice["delta"].get("reasoning_content"))
                ending = "answer" if choice["delta"].get("content") else choice["finish_reason"]
                if ending:
                    break
        if not thought:
            return Verdict("ok", "The model does not think first.")
        if ending == "length":
            message = "The thought outlasted the reply's limit, so its end was not seen."
            return Verdict("warning", message, "Try again.")
        if ending != "answer":
            remedy = "Leave `think` off, or hold the model to another `rkllm_version`."
            return Verdict("failure", "The reply ended with its thought, unanswered.", remedy)
        if self._has_logged(_ASKED_TO_GO_ON):
            return Verdict("ok", "The runtime stopped after the thought, and answered once asked.")
        return Verdict("ok", "The model thought to the end, and then answered.")

    def _has_logged(self, words: str) -> bool:
        """The model's worker, since it was loaded."""
        name, log = self._model.name, self._client.admin("GET", "/log", list[LogLine])
        lines = (line.text for line in reversed(log))
        since = takewhile(lambda line: not line.startswith(f"Loading {name} on "), lines)
        return any(line.startswith(f"{name}: ") and words in line for line in since)

    def _reuse(self) -> Verdict:
        """The first prompt again, after another has come between. On the NPU, that takes a file."""
        self._ask(self._prompt, 4)  # The NPU saves a prefix when it sees it for the second time.
        self._ask(_SHORT_TASK, 4)
        warm = self._ask(self._prompt, 8)
        seconds = self._note("cached_first_token_seconds", warm.first_token)
        message = f"Asked again, the reply began after {seconds:.2f} s"
        if not warm.prompt_tokens:
            message += ". The engine counted no prompt tokens."
            return Verdict("warning", message, _NEEDS_A_TOKENIZER)
        cached = self._note("cached_tokens", warm.cached)
        message += f", and {cached} of {warm.prompt_tokens} tokens came from the cache."
        if warm.cached < warm.prompt_tokens / 2:
            return Verdict("warning", message, _READS_EVERYTHING)
        # Rounding differs between the two ways in, and may tip a later token.
        if self._repeatable and warm.text[:4] != self._cold.text[:4]:
            return Verdict("warning", f"{message} The answer changed.", _IF_IT_RECURS)
        return Verdict("ok", message)

    def _listen_briefly(self, events: Iterator[dict[str, Any]]) -> str:
        """Returns the request's id, once its reply is well under way."""
        request_id, times = "", []
        for event in filter(_text, events):
            request_id = event["id"]
            times.append(time.monotonic())
            seconds = times[-1] - times[0]
            if seconds > _SECONDS_BEFORE_ABORT or len(times) > _MOST_EVENTS_BEFORE_ABORT:
                break
        return request_id

    def _ask(self, prompt: str | list[str], max_tokens: int) -> _TimedReply:
        began = time.monotonic()
        text, first_token = "", None
        usage: dict[str, Any] = {}
        for event in self._events(prompt, max_tokens):
            if piece := _text(event):
                text += piece
                first_token = first_token or time.monotonic() - began
            usage = event.get("usage") or usage
        if first_token is None:
            raise BadReplyError("The model wrote no text. Its file may be damaged: pull it again.")
        read, written = usage["prompt_tokens"], usage["completion_tokens"]
        cached = usage["prompt_tokens_details"]["cached_tokens"]
        return _TimedReply(text, first_token, time.monotonic() - began, read, cached, written)

    def _events(self, prompt: str | list[str], max_tokens: int) -> Generator[dict[str, Any]]:
        turns = [prompt] if isinstance(prompt, str) else prompt
        roles = cycle(("user", "assistant"))
        messages = [{"role": next(roles), "content": turn} for turn in turns]
        return self._client.complete(
            self._model.name,
            "\n".join(turns) if self._model.kind == "completion" else messages,
            temperature=0,
            max_tokens=max_tokens,
            ignore_eos=True,
            stream_options={"include_usage": True},
        )

    def _note(self, name: str, value: float) -> float:
        self.measurements[name] = round(value, 3)
        return value


def _new_prompt(characters: int) -> str:
    """It begins as no earlier prompt did, so that its first reading is a cold one."""
    filler = (_FILLER * (characters // len(_FILLER) + 1))[:characters]
    return f"{secrets.token_hex(4)}\n{filler}\nDescribe the fish at length."


def _text(event: dict[str, Any]) -> str:
    choice = event["choices"][0] if event["choices"] else {}
    delta = choice.get("delta", {})
    return str(choice.get("text") or delta.get("content") or delta.get("reasoning_content") or "")
