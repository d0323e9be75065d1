"""The one path that a request takes, whichever dialect it came in."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from msgspec.structs import replace

from appliance.chat.renderer.client import Renderer
from appliance.core.errors import BadReplyError, prompt_too_long
from appliance.core.request import Chat, Request
from appliance.engines.protocol import Detokenize, Detokenized, Tokenize, Tokenized
from appliance.models.library import Library
from appliance.models.model import Model
from appliance.serving.admission import (
    admit,
    check_length,
    likely_unread,
    longest_text,
    needs_of,
    usable_model,
)
from appliance.serving.forward import forward
from appliance.serving.generate import TRIES, Generation
from appliance.serving.prompt_cache import CacheManager
from appliance.serving.prompting import Prompter, literal
from appliance.serving.reply import Reply
from appliance.serving.run import first_answer
from appliance.serving.tracker import RequestStats
from appliance.store.config import Configuration
from appliance.workers.lease import Errand, ask
from appliance.workers.manager import WorkerManager
from appliance.workers.plans import Needs


class Inference:
    def __init__(
        self,
        library: Library,
        residency: WorkerManager,
        renderer: Renderer,
        config: Configuration,
        caching: CacheManager,
    ) -> None:
        self.renderer = renderer
        self._library = library
        self._residency = residency
        self._config = config
        self._caching = caching

    @asynccontextmanager
    async def generate(
        self, request: Request, stats: RequestStats, *, warming: bool = False
    ) -> AsyncIterator[Reply]:
        """All that can be refused is refused on entry. Leaving the block frees the engine."""
        async with AsyncExitStack() as stack:

            async def begin(model: Model) -> Reply:
                admit(request, model, self._config.current)
                run = self._forward if model.remote else self._run_here
                return await stack.enter_async_context(run(request, model, stats))

            outages = self._residency.outages
            yield await first_answer(self._library, outages, request.model, stats, begin)
        model = self._library.models.get(stats.model or "")
        if model and not model.remote and not warming:
            name = stats.notices.get("failover", request.model)
            self._caching.note(replace(request, model=name), model, stats)

    @asynccontextmanager
    async def _forward(
        self, request: Request, model: Model, stats: RequestStats
    ) -> AsyncIterator[Reply]:
        async with Errand(self._residency, model, stats, request.keep_alive) as errand:
            start = partial(forward, request, model, stats, errand.stack)
            yield await errand.run(start, request.choices, needs_of(request))

    @asynccontextmanager
    async def _run_here(
        self, request: Request, model: Model, stats: RequestStats
    ) -> AsyncIterator[Reply]:
        if isinstance(request.prompts[0], Chat):
            await self.renderer.wake()
        max_pixels = self._config.current.max_image_megapixels * 10**6
        generation = Generation(request, model, stats, self.renderer, max_pixels)
        needs, unread = needs_of(request), sum(map(likely_unread, request.prompts))
        async with Errand(self._residency, model, stats, request.keep_alive, unread) as errand:
            start = partial(generation.start, errand.stack)
            reply = await errand.run(start, request.choices, needs)
            strict: Needs = frozenset({*needs, "grammar"})
            if isinstance(reply, str) and any(
                strict <= plan.abilities for plan in self._residency.plans(model)
            ):
                stats.notices["fallback"] = "grammar"
                reply = await errand.run(start, request.choices, strict)
            if isinstance(reply, str):
                raise BadReplyError(
                    f"In {TRIES} tries {model.name} did not keep to the required form: {reply}. "
                    "Its engine cannot enforce one; add a GGUF file under the same name, with "
                    "engine=auto, and Rockling falls back to that."
                )
            yield reply

    async def count_tokens(self, request: Request, stats: RequestStats) -> int:
        [chat] = request.prompts
        assert isinstance(chat, Chat)
        model = usable_model(self._library, request.model, stats)
        if model.remote:  # A server tells the size only at the end of a reply.
            async with self.generate(replace(request, max_tokens=1), stats) as reply:
                await reply.preview()
                return stats.usage.prompt_tokens
        if chat.images:  # Only an engine that has been handed an image knows its size.
            async with self.generate(replace(request, max_tokens=0), stats):
                return stats.usage.prompt_tokens
        admit(request, model, self._config.current)
        async with Errand(self._residency, model, stats) as errand:
            prompter = partial(Prompter, self.renderer, request, model, stats=stats)
            return await errand.run(lambda worker: prompter(worker).count(chat))

    async def tokenize(
        self, name: str, text: str, add_special: bool, stats: RequestStats
    ) -> Tokenized:
        model = usable_model(self._library, name, stats)
        check_length(model, text)
        order = partial(
            Tokenize, text=text if model.remote else literal(text), add_special=add_special
        )
        async with Errand(self._residency, model, stats) as errand:
            return await errand.run(lambda worker: ask(worker, order, Tokenized, stats))

    async def detokenize(self, name: str, tokens: list[int], stats: RequestStats) -> str:
        model = usable_model(self._library, name, stats)
        if len(tokens) > longest_text(model):
            raise prompt_too_long(str(len(tokens)), model.context(model.main_file))
        order = partial(Detokenize, tokens=tokens)
        async with Errand(self._residency, model, stats) as errand:
            return (await errand.run(lambda worker: ask(worker, order, Detokenized, stats))).text
