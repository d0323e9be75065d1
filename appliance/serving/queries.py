"""Requests that have one answer: embedding, reranking, tokenising, and merely loading a model."""

from appliance.core.errors import InvalidRequestError, prompt_too_long
from appliance.core.request import EmbedRequest, RerankRequest
from appliance.engines.priority import tokens_in
from appliance.engines.protocol import (
    Detokenize,
    Detokenized,
    Embed,
    Embedded,
    Ranked,
    Rerank,
    Tokenize,
    Tokenized,
)
from appliance.engines.tasks import EMBED, RERANK
from appliance.models.model import Model
from appliance.serving.admission import check_count, check_length, longest_text
from appliance.serving.prompting import literal
from appliance.serving.tracker import RequestStats
from appliance.serving.work import Work, ask
from appliance.settings.appliance import Config
from appliance.workers.lease import Lease


class Embedding(Work[list[bytes]]):
    """Gives vectors of unit length, as little-endian float32."""

    task = EMBED

    def __init__(self, request: EmbedRequest, stats: RequestStats) -> None:
        super().__init__(request.model, stats)
        self.keep_alive, self.unread = request.keep_alive, tokens_in(request.texts)
        self._request = request

    async def admit(self, model: Model, config: Config) -> None:
        _check_texts(self._request.texts, "input", config)

    async def start(self, lease: Lease, attempt: int) -> list[bytes]:
        request = self._request
        job = Embed(0, request.texts, request.truncate, request.dimensions, self.stats.priority)
        return (await ask(lease, job, Embedded, self.stats)).vectors


class Reranking(Work[list[float]]):
    task = RERANK

    def __init__(self, request: RerankRequest, stats: RequestStats) -> None:
        super().__init__(request.model, stats)
        self.keep_alive, self.unread = request.keep_alive, tokens_in(request.documents)
        self._request = request

    async def admit(self, model: Model, config: Config) -> None:
        _check_texts(self._request.documents, "documents", config)

    async def start(self, lease: Lease, attempt: int) -> list[float]:
        job = Rerank(0, self._request.query, self._request.documents, self.stats.priority)
        return (await ask(lease, job, Ranked, self.stats)).scores


class Tokenizing(Work[Tokenized]):
    def __init__(self, model: str, stats: RequestStats, text: str, *, add_special: bool) -> None:
        super().__init__(model, stats)
        self._text, self._add_special = text, add_special

    async def admit(self, model: Model, config: Config) -> None:
        check_length(model, self._text)

    async def start(self, lease: Lease, attempt: int) -> Tokenized:
        text = self._text if lease.model.remote else literal(self._text)
        return await ask(lease, Tokenize(0, text, self._add_special), Tokenized, self.stats)


class Detokenizing(Work[str]):
    def __init__(self, model: str, stats: RequestStats, tokens: list[int]) -> None:
        super().__init__(model, stats)
        self._tokens = tokens

    async def admit(self, model: Model, config: Config) -> None:
        if len(self._tokens) > longest_text(model):
            raise prompt_too_long(str(len(self._tokens)), model.context(model.main_file))

    async def start(self, lease: Lease, attempt: int) -> str:
        return (await ask(lease, Detokenize(0, self._tokens), Detokenized, self.stats)).text


class Preload(Work[None]):
    """Ends as soon as the model is ready."""

    def __init__(self, model: str, stats: RequestStats, keep_alive: float | None = None) -> None:
        super().__init__(model, stats)
        self.keep_alive = keep_alive

    async def start(self, lease: Lease, attempt: int) -> None:
        return None


def _check_texts(texts: list[str], field: str, config: Config) -> None:
    if not texts:
        raise InvalidRequestError(f"`{field}` is empty. Send at least one text.", param=field)
    check_count(field, len(texts), config, "max_inputs")
