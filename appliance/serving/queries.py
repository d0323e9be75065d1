"""Requests that have one answer: embedding, reranking, tokenising, and merely loading a model."""

from dataclasses import dataclass

from appliance.core.errors import InvalidRequestError, prompt_too_long
from appliance.engines import protocol
from appliance.engines.priority import tokens_in
from appliance.engines.tasks import EMBED, RERANK
from appliance.models.model import Model
from appliance.serving.admission import check_count, check_length, longest_text
from appliance.serving.prompting import literal
from appliance.serving.work import Work, ask
from appliance.settings.appliance import Config
from appliance.workers.lease import Lease


@dataclass(eq=False)
class Embedding(Work[list[bytes]]):
    """Gives vectors of unit length, as little-endian float32."""

    task = EMBED

    texts: list[str]
    truncate: bool
    dimensions: int | None

    def __post_init__(self) -> None:
        self.unread = tokens_in(self.texts)

    async def admit(self, model: Model, config: Config) -> None:
        _check_texts(self.texts, "input", config)

    async def start(self, lease: Lease, attempt: int) -> list[bytes]:
        job = protocol.Embed(0, self.texts, self.truncate, self.dimensions, self.stats.priority)
        return (await ask(lease, job, protocol.Embedded, self.stats)).vectors


@dataclass(eq=False)
class Reranking(Work[list[float]]):
    task = RERANK

    query: str
    documents: list[str]

    def __post_init__(self) -> None:
        self.unread = tokens_in(self.documents)

    async def admit(self, model: Model, config: Config) -> None:
        _check_texts(self.documents, "documents", config)

    async def start(self, lease: Lease, attempt: int) -> list[float]:
        job = protocol.Rerank(0, self.query, self.documents, self.stats.priority)
        return (await ask(lease, job, protocol.Ranked, self.stats)).scores


@dataclass(eq=False)
class Tokenizing(Work[protocol.Tokenized]):
    text: str
    add_special: bool

    async def admit(self, model: Model, config: Config) -> None:
        check_length(model, self.text)

    async def start(self, lease: Lease, attempt: int) -> protocol.Tokenized:
        text = self.text if lease.model.remote else literal(self.text)
        job = protocol.Tokenize(0, text, self.add_special)
        return await ask(lease, job, protocol.Tokenized, self.stats)


@dataclass(eq=False)
class Detokenizing(Work[str]):
    tokens: list[int]

    async def admit(self, model: Model, config: Config) -> None:
        if len(self.tokens) > longest_text(model):
            raise prompt_too_long(str(len(self.tokens)), model.context(model.main_file))

    async def start(self, lease: Lease, attempt: int) -> str:
        job = protocol.Detokenize(0, self.tokens)
        return (await ask(lease, job, protocol.Detokenized, self.stats)).text


class Preload(Work[None]):
    """Ends as soon as the model is ready."""

    async def start(self, lease: Lease, attempt: int) -> None:
        return None


def _check_texts(texts: list[str], field: str, config: Config) -> None:
    if not texts:
        raise InvalidRequestError(f"`{field}` is empty. Send at least one text.", param=field)
    check_count(field, len(texts), config, "max_inputs")
