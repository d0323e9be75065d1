"""What apps put before every conversation: their system text and tools.

Knowing these, Rockling can compute them before they are asked for, and can tell the owner when an
app keeps changing one and so defeats the prompt cache.
"""

import re
from bisect import bisect_left
from itertools import takewhile

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from appliance.core.request import Chat, Message, Request
from appliance.engines.prompt_cache.entry import MOSTLY, WORTH_KEEPING, Demand
from appliance.serving.tracker import RequestStats

_MOST_KNOWN = 32
# In characters. Beyond the longest, comparing would hold up the daemon.
_SHORTEST, _LONGEST = 4 * WORTH_KEEPING, 200_000
# In bytes, of what is kept beside that text. No budget counts it once its request has ended.
_MOST_BESIDE = 32_000
# Apps are told apart by this much, since a new text is compared with all that are known.
_TELLING = 12_000
_SENTENCE = re.compile(r"[^.\n]+")
_CLOCK = re.compile(r"\d\d?:\d\d|\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4}")
_AROUND_A_CLOCK = 20
_PROBE = 40


class SystemPrompt(Struct, eq=False):
    # As the app spells it, since `default` and aliases change their meaning.
    model: str
    chat: Chat
    schema: dict[str, object] | None
    demand: Demand
    # Stands for the model, engine and settings on which it was last computed.
    computed_on: str
    # Whether enough of its start was the same as the time before to be worth computing.
    steady: bool = False

    def request(self, question: str) -> Request:
        chat = replace(self.chat, messages=[*self.chat.messages, Message("user", question)])
        return Request(model=self.model, prompts=[chat], schema=self.schema, max_tokens=1)


class SystemPrompts:
    def __init__(self, known: list[SystemPrompt]) -> None:
        self._texts = {noted: _text(noted.chat) for noted in known}

    @property
    def known(self) -> list[SystemPrompt]:
        """The most wanted first."""
        return sorted(self._texts, key=lambda noted: -noted.demand.rank)

    def forget(self, noted: SystemPrompt) -> None:
        self._texts.pop(noted, None)

    def note(
        self,
        request: Request,
        stats: RequestStats,
        computed_on: str,
        now: float,
        owners_text: int | None = None,
    ) -> None:
        """Count a request that has been answered, and explain a slow start if it can.

        `owners_text` is how much of the system text's start the owner can edit, if that is known.
        """
        chat = request.prompts[0]
        if not isinstance(chat, Chat):
            return
        bare = replace(chat, messages=_system_messages(chat))
        text = _text(bare)
        if not _SHORTEST <= len(text) <= _LONGEST or bare.images:
            return
        blank = [replace(message, content="") for message in bare.messages]
        beside = msgspec.json.encode((blank, bare.template_arguments, request.schema))
        if len(beside) > _MOST_BESIDE:
            return
        noted = SystemPrompt(request.model, bare, request.schema, Demand(1, now), computed_on)
        if earlier := self._most_alike(request.model, text):
            before = self._texts.pop(earlier)
            same = len(text) if text == before else _common_characters(text, before)
            noted.demand, noted.steady = earlier.demand.again(now), same >= _SHORTEST
            if owners_text is None or same < owners_text:
                stats.cache_hint = _hint(chat, text, same, stats)
        elif len(self._texts) >= _MOST_KNOWN:
            self.forget(self.known[-1])
        self._texts[noted] = text

    def _most_alike(self, model: str, text: str) -> SystemPrompt | None:
        candidates = [noted for noted in self._texts if noted.model == model]
        if same := next((it for it in candidates if self._texts[it] == text), None):
            return same
        sentences = _sentences(text)
        shared = {it: sum(map(len, sentences & _sentences(self._texts[it]))) for it in candidates}
        enough = MOSTLY * sum(map(len, sentences))
        alike = (it for it in candidates if shared[it] >= enough)
        return max(alike, key=shared.__getitem__, default=None)


def preamble_length(chat: Chat, prompt: str) -> int:
    """Where in the rendered `prompt` what differs between requests seems to begin, or 0.

    It only places a checkpoint, so a wrong guess costs time and never changes an answer.
    """
    if chat.late_system and (changing := chat.late_system[-1][:_PROBE]):
        return max(0, prompt.find(changing))
    system = _system_messages(chat)
    conversation = chat.messages[len(system) :]
    if not conversation or not (opening := conversation[0].content.strip()[:_PROBE]):
        return 0
    ending = system[-1].content.strip()[-_PROBE:] if system else ""
    after = max(0, prompt.find(ending))
    # A description of a tool may quote the same words.
    search = prompt.rfind if len(conversation) == 1 else prompt.find
    return max(0, search(opening, after))


def _system_messages(chat: Chat) -> list[Message]:
    return list(takewhile(lambda message: message.role == "system", chat.messages))


def _system_text(chat: Chat) -> str:
    return "\n".join(message.content for message in _system_messages(chat))


def _text(chat: Chat) -> str:
    """In the order that most templates have."""
    return "\n".join([_system_text(chat), *(msgspec.json.encode(t).decode() for t in chat.tools)])


def _sentences(text: str) -> set[str]:
    return set(_SENTENCE.findall(text, 0, _TELLING))


def _common_characters(first: str, second: str) -> int:
    lengths = range(1, len(second) + 1)
    return bisect_left(lengths, True, key=lambda length: not first.startswith(second[:length]))


def _hint(chat: Chat, text: str, same: int, stats: RequestStats) -> str | None:
    usage, lost = stats.usage, len(text) - same
    read = usage.prompt_tokens - usage.cached_tokens
    if lost < _SHORTEST or read < WORTH_KEEPING or not (stats.started and stats.first_token):
        return None
    whole = len(text) + sum(len(it.content) for it in chat.messages if it.role != "system")
    share = min(1, lost / whole * usage.prompt_tokens / read)
    seconds = (stats.first_token - stats.started) * share
    cost = f"costs {seconds:.{0 if seconds >= 10 else 1}f} s a request"
    if same > len(_system_text(chat)):
        return f"A change in this app's tools {cost}. Have it send the same ones in the same order."
    line = text.count("\n", 0, same) + 1
    nearby = text[max(0, same - _AROUND_A_CLOCK) : same + _AROUND_A_CLOCK]
    cause = "A clock" if _CLOCK.search(nearby) else "Text that changes"
    is_last = line > _system_text(chat).rstrip().count("\n")
    place = "into the user's message" if is_last else "to the end, or into the user's message"
    return (
        f"{cause} in line {line} of this app's system prompt {cost}, since all that follows is "
        f"read again. If you wrote that line, move it {place}."
    )
