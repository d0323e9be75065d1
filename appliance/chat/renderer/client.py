"""Messages to a prompt, through the model's own template."""

import asyncio
import time
from contextlib import suppress

from appliance.chat.renderer.protocol import REMEDY, CheckReply, Render, RenderedPrompt
from appliance.core.channel import Refused
from appliance.core.children import Child, ChildGoneError, ChildTimeoutError, start_child
from appliance.core.errors import (
    BadModelError,
    InvalidRequestError,
    RocklingError,
    UnavailableError,
)
from appliance.core.request import Chat, Message, ToolCall

_Answer = RenderedPrompt | Refused | str | None

_SECONDS = 5
_START_SECONDS = 60
_IDLE_SECONDS = 60
_TRIAL_TEXT = "Is the kettle on?"


class Renderer:
    """Keeps one renderer process while a chat model is loaded, and for a minute after other use."""

    def __init__(self) -> None:
        self._child: Child[_Answer] | None = None
        self._ready = False
        self._lock = asyncio.Lock()
        self._exchange: asyncio.Task[_Answer] | None = None
        self._last_used = 0.0

    async def wake(self) -> None:
        """Have the process start up meanwhile, as a model loads."""
        if self._child is None:
            async with self._lock:
                await self._process()

    async def render(self, job: Render) -> RenderedPrompt:
        answer = await self._answer(job)
        assert isinstance(answer, RenderedPrompt)
        return answer

    async def check(self, job: Render, text: str, calls: list[ToolCall]) -> str | None:
        """Why a finished reply is not what `job` asked for, as a clause, or None."""
        answer = await self._answer(CheckReply(job, text, calls))
        assert answer is None or isinstance(answer, str)
        return answer

    async def try_out(self, template: str) -> None:
        """Refuse a template that cannot show the simplest chat."""
        chat = Chat([Message("user", _TRIAL_TEXT)])
        prompted = await self.render(Render(template, chat, None, "", "", (), 100_000, False))
        if _TRIAL_TEXT not in prompted.text:
            raise InvalidRequestError(
                "This template leaves out what the user says. `template` takes Jinja text, or "
                "a file as template=@FILE.",
                param="template",
            )

    async def keep(self, wanted: bool) -> None:
        """Call this often, with whether a local chat model is loaded."""
        is_idle = time.monotonic() - self._last_used > _IDLE_SECONDS
        if is_idle and not wanted and not self._lock.locked():
            await self._end_process()

    async def close(self) -> None:
        if self._exchange:
            self._exchange.cancel()
            await asyncio.wait([self._exchange])
        await self._end_process()

    async def _answer(self, job: Render | CheckReply) -> _Answer:
        """The exchange outlasts a caller that hangs up, so its answer reaches nobody else."""
        await self._lock.acquire()
        self._exchange = asyncio.create_task(self._ask_with_retry(job))
        self._exchange.add_done_callback(self._end_exchange)
        return await asyncio.shield(self._exchange)

    def _end_exchange(self, exchange: asyncio.Task[_Answer]) -> None:
        self._exchange = None
        self._lock.release()
        if not exchange.cancelled():
            exchange.exception()  # Or asyncio would log an error that no caller has waited for.

    async def _ask_with_retry(self, job: Render | CheckReply) -> _Answer:
        with suppress(ChildGoneError):  # It may have been killed while idle.
            return await self._ask(job)
        try:
            return await self._ask(job)
        except ChildGoneError as gone:
            raise UnavailableError(
                f"The process that runs the chat template {gone}. {REMEDY}"
            ) from None

    async def _ask(self, job: Render | CheckReply) -> _Answer:
        child = await self._process()
        try:
            if not self._ready:
                await child.answer(_START_SECONDS)
                self._ready = True
            return await child.ask(job, _SECONDS)
        except ChildGoneError as gone:
            await self._end_process()
            if isinstance(gone, ChildTimeoutError):
                raise _too_slow(job if self._ready else None) from None
            raise

    async def _process(self) -> Child[_Answer]:
        self._last_used = time.monotonic()
        if self._child is None:
            self._ready = False
            self._child = await start_child(f"{__package__}.process", _Answer, "templates")
        return self._child

    async def _end_process(self) -> None:
        child, self._child = self._child, None
        if child:
            await child.close()


def _too_slow(job: Render | CheckReply | None) -> RocklingError:
    if job is None:
        return UnavailableError(
            f"The process that runs chat templates did not start in {_START_SECONDS} s. "
            "Check the board's disk and free memory with `rockling doctor`, and try again."
        )
    if isinstance(job, CheckReply) or job.schema or (job.prompt and job.prompt.tools):
        return InvalidRequestError(
            f"The request's tools or schema were still being worked on after {_SECONDS} s. "
            "Send fewer or simpler ones."
        )
    return BadModelError(
        f"The model's chat template was still running after {_SECONDS} s. {REMEDY}"
    )
