"""One form's part of a trial: each sentence goes the way of a real command, and is timed.

The prompt is the same in every trial up to its last line. So the prompt cache keeps one start for
each form, however often a model is tried, and the cold time needs a request of its own.
"""

import math
import secrets
import statistics
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from appliance.core.errors import BadReplyError, ContextLengthError, UnavailableError
from appliance.core.events import Text, ToolCallEvent
from appliance.core.request import Chat, Message, Request
from appliance.home_assistant.trial import prompt
from appliance.home_assistant.trial.cottage import Sentence, cottage
from appliance.home_assistant.trial.judge import judge
from appliance.home_assistant.trial.results import Form, Outcome, Score
from appliance.home_assistant.trial.simulation import Simulation
from appliance.models.model import Model
from appliance.serving.inference import Inference
from appliance.serving.tracker import RequestStats, RequestTracker
from appliance.settings.model import DEFAULT_CONTEXT

# A call, two more to mend it, and the spoken reply.
_MOST_REQUESTS = 4
_MOST_TOKENS, _MOST_WITH_THOUGHTS = 160, 1024
# With a seed, no reply is drafted from an earlier trial's.
_SAMPLING: dict[str, object] = {"temperature": 0.0, "seed": 1}


@dataclass(eq=False)
class FormTrial:
    _model: Model
    _form: Form
    _inference: Inference
    _tracker: RequestTracker
    _clock: str = field(default_factory=lambda: time.strftime("%H:%M:%S"))

    async def score(self, on_step: Callable[[], None]) -> Score:
        """Takes a step for each sentence, and then one more for the cold time."""
        outcomes, commands = [], []
        try:
            for sentence in cottage().sentences:
                outcome, requests = await self._command(sentence)
                outcomes.append(outcome)
                commands.append(requests)
                on_step()
            cold = await self._read_afresh(cottage().sentences[0])
        except ContextLengthError:
            return Score(self._form, self._does_not_fit())
        (opening, *rest), *later = commands
        verdicts = Counter(outcome.verdict for outcome in outcomes)
        return Score(
            self._form,
            right=verdicts["right"],
            refused=verdicts["refused"],
            no_call=verdicts["no call"],
            wrong=verdicts["wrong"],
            prompt_tokens=opening.usage.prompt_tokens,
            cold_seconds=_seconds([cold, *rest]),
            warm_seconds=statistics.median(map(_seconds, later)),
            outcomes=outcomes,
        )

    async def _command(self, sentence: Sentence) -> tuple[Outcome, list[RequestStats]]:
        house, chat = Simulation(cottage().before(sentence)), prompt.opening(sentence, self._clock)
        requests: list[RequestStats] = []
        speech = None
        try:
            while speech is None and len(requests) < _MOST_REQUESTS:
                requests.append(_own_request())
                said = await self._ask(chat, requests[-1])
                results = [
                    Message("tool", house.answer(call), call_id=call.id, tool_name=call.name)
                    for call in said.tool_calls
                ]
                chat = replace(chat, messages=[*chat.messages, said, *results])
                speech = None if results else said.content
        except BadReplyError:
            pass  # That is a finding about the model, as is a context that its calls have filled.
        except ContextLengthError:
            if len(requests) == 1:
                raise
        if requests[0].usage.prompt_tokens + _MOST_TOKENS > self._context(requests[0]):
            raise ContextLengthError("No room is left for a reply.")
        return judge(sentence, house, speech), requests

    async def _read_afresh(self, sentence: Sentence) -> RequestStats:
        """Sent only once, so to the cache it stays a one-off, which is the first to go."""
        chat = prompt.marked(prompt.opening(sentence, self._clock), secrets.token_hex(3))
        stats = _own_request()
        with suppress(BadReplyError):
            await self._ask(chat, stats)
        return stats

    async def _ask(self, chat: Chat, stats: RequestStats) -> Message:
        model = self._model
        may_think = model.remote or model.settings.replying.think
        request = Request(
            model=model.name,
            prompts=[chat],
            sampling=_SAMPLING,
            max_tokens=_MOST_WITH_THOUGHTS if may_think else _MOST_TOKENS,
            short_tools="on" if self._form == "short" else "off",
        )
        asking = self._inference.generate(request, stats, is_own=True)
        async with self._tracker.track(stats), asking as reply:
            if stats.model != model.name:
                raise UnavailableError(
                    f"{model.name} did not answer, and {stats.model} would have in its place. "
                    f"`rockling show {model.name}` may say why."
                )
            events = [event async for some in reply for event in some]
        text = "".join(event.text for event in events if isinstance(event, Text))
        calls = [event.call for event in events if isinstance(event, ToolCallEvent)]
        return Message("assistant", text, tool_calls=calls)

    def _context(self, stats: RequestStats) -> int:
        used = (file for file in self._model.files if file.stamp == stats.file_stamp)
        return self._model.context(next(used, self._model.main_file))

    def _does_not_fit(self) -> str:
        model, file = self._model, self._model.main_file
        context, limit = model.context(file), file.info.context_limit
        problem = f"The {self._form} form does not fit in a context of {context:,} tokens"
        if context == limit:
            return f"{problem}, which is all that {model.name} has."
        wanted = min(max(2 * context, DEFAULT_CONTEXT), limit or math.inf)
        return f"{problem}. Raise it: `rockling set {model.name} context={wanted}`"


def _own_request() -> RequestStats:
    return RequestStats(secrets.token_hex(12), route="trial", key="Rockling trial", priority="low")


def _seconds(requests: list[RequestStats]) -> float:
    return round(sum(stats.age for stats in requests), 3)
