"""Messages to a prompt, through the model's own template."""

import asyncio
import time

from appliance.chat.renderer.protocol import REMEDY, Check, Refused, Render
from appliance.chat.reply_format import RenderedPrompt
from appliance.core.children import Child, ChildGoneError, start_child
from appliance.core.errors import BadModelError, InvalidRequestError, UnavailableError
from appliance.core.request import Chat, Message, ToolCall

_Answer = RenderedPrompt | Refused | str | None

_SECONDS = 5
_IDLE_SECONDS = 1800
_TRIAL_TEXT = "Is the kettle on?"


class Renderer:
    """Keeps one renderer process while there are chats to render."""

    def __init__(self) -> None:
        self._child: Child[_Answer] | None = None
        self._ready = False
        self._turn = asyncio.Lock()
        self._last_used = 0.0

    async def wake(self) -> None:
        """Have the process start up meanwhile, as a model loads."""
        if self._child is None:
            async with self._turn:
                await self._process()

    async def render(self, order: Render) -> RenderedPrompt:
        answer = await self._answer(order)
        assert isinstance(answer, RenderedPrompt)
        return answer

    async def check(self, order: Render, text: str, calls: list[ToolCall]) -> str | None:
        """Why a finished reply is not what `order` asked for, as a clause, or None."""
        answer = await self._answer(Check(order, text, calls))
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

    async def close_if_idle(self) -> None:
        if time.monotonic() - self._last_used > _IDLE_SECONDS:
            await self.close()

    async def close(self) -> None:
        child, self._child = self._child, None
        if child:
            await child.close()

    async def _answer(self, order: Render | Check) -> _Answer:
        async with self._turn:
            try:
                answer = await self._ask(order)
            except ChildGoneError:  # It may have been killed while idle.
                try:
                    answer = await self._ask(order)
                except ChildGoneError as gone:
                    raise UnavailableError(
                        f"The process that runs the chat template {gone}. {REMEDY}"
                    ) from None
        if isinstance(answer, Refused):
            raise answer.failure.error()
        return answer

    async def _process(self) -> Child[_Answer]:
        self._last_used = time.monotonic()
        if self._child is None:
            self._ready = False
            self._child = await start_child("appliance.chat.renderer.process", _Answer, "templates")
        return self._child

    async def _ask(self, order: Render | Check) -> _Answer:
        try:
            child = await self._process()
            if not self._ready:
                await child.receive()
                self._ready = True
            child.send(order)
            async with asyncio.timeout(_SECONDS):
                return await child.receive()
        except BaseException as error:
            await self.close()  # Its late answer must not reach the next request.
            if isinstance(error, TimeoutError) and _has_schemas(order):
                raise InvalidRequestError(
                    f"The request's tools or schema were still being worked on after {_SECONDS} s. "
                    "Send fewer or simpler ones."
                ) from None
            if isinstance(error, TimeoutError):
                raise BadModelError(
                    f"The model's chat template was still running after {_SECONDS} s. {REMEDY}"
                ) from None
            raise


def _has_schemas(order: Render | Check) -> bool:
    return isinstance(order, Check) or bool(order.schema or (order.prompt and order.prompt.tools))
