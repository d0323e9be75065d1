"""What a front end can ask of the models, whichever dialect it speaks."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from msgspec.structs import replace

from appliance.chat.history import without_billing_header
from appliance.chat.renderer.client import Renderer
from appliance.core.request import Chat, Request
from appliance.models.names import parse_reference
from appliance.serving.generate import Generation, Learners
from appliance.serving.prompt_queries import PromptText, TokenCount
from appliance.serving.reply import Reply
from appliance.serving.run import Runner
from appliance.serving.tracker import RequestStats


@dataclass(eq=False)
class Inference(Runner):
    """Adds the writing of text to `answer`, which takes any of `queries.py`."""

    _renderer: Renderer
    _learners: Learners

    def generate(
        self, request: Request, stats: RequestStats, *, is_own: bool = False
    ) -> AbstractAsyncContextManager[Reply]:
        """The system prompt of a request that `is_own` is not taken for an app's."""
        learners = None if is_own else self._learners
        return self.run(Generation(_tidied(request), stats, self._renderer, learners))

    async def prompt_text(self, request: Request, stats: RequestStats) -> str:
        return await self.answer(PromptText(request.model, stats, _tidied(request), self._renderer))

    async def count_tokens(self, request: Request, stats: RequestStats) -> int:
        [chat] = request.prompts
        assert isinstance(chat, Chat)
        if self._library.resolve(parse_reference(request.model).model).remote:
            async with self.generate(replace(request, max_tokens=1), stats) as reply:
                await reply.preview()  # A server tells the size only at the end of a reply.
        elif chat.images:  # Only an engine that has been handed an image knows its size.
            async with self.generate(replace(request, max_tokens=0), stats):
                pass
        else:
            work = TokenCount(request.model, stats, _tidied(request), self._renderer)
            return await self.answer(work)
        return stats.usage.prompt_tokens


def _tidied(request: Request) -> Request:
    """Here and not in a dialect, since proxies pass Claude Code's text on in any of them."""
    if isinstance(chat := request.prompts[0], Chat):
        return replace(request, prompts=[without_billing_header(chat)])
    return request
