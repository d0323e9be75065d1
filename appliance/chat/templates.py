"""Messages to a prompt, through the model's own template."""

import asyncio
import time

from appliance.chat import renderer
from appliance.chat.renderer import REMEDY, Render
from appliance.children import Child, ChildGoneError, start_child
from appliance.errors import BadModelError, Failure, UnavailableError

CHATML_END = "<|im_end|>"
CHATML = (
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}"
    "<|im_start|>assistant{{ '\\n' }}"
)

_SECONDS = 5
_IDLE_SECONDS = 1800


class Templates:
    """Keeps one renderer process while there are chats to render."""

    def __init__(self) -> None:
        self._child: Child[str | Failure] | None = None
        self._turn = asyncio.Lock()
        self._last_used = 0.0

    async def render(self, order: Render) -> str:
        async with self._turn:
            self._last_used = time.monotonic()
            try:
                answer = await self._ask(order)
            except ChildGoneError:  # It may have been killed while idle.
                try:
                    answer = await self._ask(order)
                except ChildGoneError as gone:
                    raise UnavailableError(
                        f"The process that runs the chat template {gone}. {REMEDY}"
                    ) from None
        if isinstance(answer, Failure):
            raise answer.error()
        return answer

    async def close_if_idle(self) -> None:
        if time.monotonic() - self._last_used > _IDLE_SECONDS:
            await self.close()

    async def close(self) -> None:
        child, self._child = self._child, None
        if child:
            await child.close()

    async def _ask(self, order: Render) -> str | Failure:
        try:
            if self._child is None:
                self._child = await start_child(renderer.__name__, str | Failure, "templates")
                await self._child.receive()
            self._child.send(order)
            async with asyncio.timeout(_SECONDS):
                return await self._child.receive()
        except BaseException as error:
            await self.close()  # Its late answer must not reach the next request.
            if isinstance(error, TimeoutError):
                raise BadModelError(
                    f"The model's chat template was still running after {_SECONDS} s. {REMEDY}"
                ) from None
            raise
