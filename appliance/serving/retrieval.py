"""Embedding and reranking."""

from collections.abc import Callable

from appliance.engines.protocol import Accepted, Embed, Embedded, Job, Ranked, Report, Rerank
from appliance.errors import BadModelError, InvalidRequestError, UnsupportedError
from appliance.models.library import Library
from appliance.models.model import Model
from appliance.request import EmbedRequest, RerankRequest
from appliance.serving.activity import Record
from appliance.serving.residency import Residency
from appliance.store.config import Configuration


class Retrieval:
    def __init__(self, library: Library, residency: Residency, config: Configuration) -> None:
        self._library = library
        self._residency = residency
        self._config = config

    async def embed(self, request: EmbedRequest, record: Record) -> list[bytes]:
        """Vectors of unit length, as little-endian float32."""
        model = self._resolve(request.model, "embedding", record)
        texts = self._bounded(model, request.texts, "input")
        report = await self._run(
            model,
            request.keep_alive,
            record,
            lambda job: Embed(job, texts, request.truncate, request.dimensions),
        )
        assert isinstance(report, Embedded)
        return report.vectors

    async def rerank(self, request: RerankRequest, record: Record) -> list[float]:
        model = self._resolve(request.model, "reranking", record)
        [query] = self._bounded(model, [request.query], "query")
        documents = self._bounded(model, request.documents, "documents")
        report = await self._run(
            model, request.keep_alive, record, lambda job: Rerank(job, query, documents)
        )
        assert isinstance(report, Ranked)
        return report.scores

    def _resolve(self, name: str, kind: str, record: Record) -> Model:
        model = self._library.resolve(name)
        record.model = model.name
        if model.problem:
            raise BadModelError(model.problem, param="model")
        if model.main_file.findings.kind != kind:
            raise UnsupportedError(
                f"{model.name} is not a model for {kind}. `rockling catalogue` lists some.",
                param="model",
            )
        return model

    def _bounded(self, model: Model, texts: list[str], field: str) -> list[str]:
        limit = self._config.current.max_inputs
        if not 0 < len(texts) <= limit:
            raise InvalidRequestError(
                f"`{field}` has {len(texts)} texts, and takes 1 to {limit}. To raise the limit: "
                "rockling config max_inputs=N",
                param=field,
            )
        # What lies beyond this is outside the window however it is tokenised.
        longest = (model.context(model.main_file) + 1) * model.main_file.findings.longest_token
        return [text[:longest] for text in texts]

    async def _run(
        self, model: Model, keep_alive: float | None, record: Record, order: Callable[[int], Job]
    ) -> Report:
        async with self._residency.lease(model, keep_alive) as worker:
            record.started = record.age
            with worker.jobs(1) as jobs:
                jobs.send(order(jobs.ids[0]))
                while True:
                    for report in await jobs.receive():
                        if not isinstance(report, Accepted):
                            self._residency.pool.scheduler.backoff.succeeded(worker.plan)
                            return report
                        record.usage.prompt_tokens = report.prompt_tokens
