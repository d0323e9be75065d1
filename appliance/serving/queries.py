"""Embedding and reranking."""

from collections.abc import Callable
from functools import partial

from appliance.core.errors import InvalidRequestError, UnsupportedError
from appliance.core.request import EmbedRequest, RerankRequest
from appliance.engines.priority import tokens_in
from appliance.engines.protocol import Embed, Embedded, Job, Ranked, Rerank
from appliance.models.library import Library
from appliance.models.model import Model
from appliance.serving.admission import check_count, usable_model
from appliance.serving.run import first_answer
from appliance.serving.tracker import RequestStats
from appliance.store.config import Configuration
from appliance.workers.lease import Answer, Errand, ask
from appliance.workers.manager import WorkerManager


class Retrieval:
    def __init__(self, library: Library, residency: WorkerManager, config: Configuration) -> None:
        self._library = library
        self._residency = residency
        self._config = config

    async def embed(self, request: EmbedRequest, stats: RequestStats) -> list[bytes]:
        """Vectors of unit length, as little-endian float32."""
        self._check_kind(request.model, "embedding", stats)
        self._check(request.texts, "input")
        order = partial(
            Embed,
            texts=request.texts,
            truncate=request.truncate,
            dimensions=request.dimensions,
            priority=stats.priority,
        )
        return (await self._ask(request, request.texts, order, Embedded, stats)).vectors

    async def rerank(self, request: RerankRequest, stats: RequestStats) -> list[float]:
        self._check_kind(request.model, "reranking", stats)
        self._check(request.documents, "documents")
        order = partial(
            Rerank, query=request.query, documents=request.documents, priority=stats.priority
        )
        return (await self._ask(request, request.documents, order, Ranked, stats)).scores

    async def _ask(
        self,
        request: EmbedRequest | RerankRequest,
        texts: list[str],
        order: Callable[[int], Job],
        answer: type[Answer],
        stats: RequestStats,
    ) -> Answer:
        residency, unread = self._residency, tokens_in(texts)

        async def attempt(model: Model) -> Answer:
            async with Errand(residency, model, stats, request.keep_alive, unread) as errand:
                return await errand.run(lambda worker: ask(worker, order, answer, stats))

        return await first_answer(self._library, residency.outages, request.model, stats, attempt)

    def _check_kind(self, name: str, kind: str, stats: RequestStats) -> None:
        model = usable_model(self._library, name, stats)
        if model.main_file.info.kind != kind or "+" in name:
            raise UnsupportedError(
                f"{name[:128]!r} is not a model for {kind}. `rockling catalogue` lists some.",
                param="model",
            )

    def _check(self, texts: list[str], field: str) -> None:
        if not texts:
            raise InvalidRequestError(f"`{field}` is empty. Send at least one text.", param=field)
        check_count(field, len(texts), self._config.current, "max_inputs")
