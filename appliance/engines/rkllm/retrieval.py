"""Embeddings from the last hidden layer, and reranking from logits, as Qwen3's models do them."""

import numpy as np

from appliance.core.errors import (
    BadModelError,
    ContextLengthError,
    InvalidRequestError,
    prompt_too_long,
)
from appliance.engines.priority import JobRank, work_left
from appliance.engines.protocol import Accepted, Embed, Embedded, EngineOutput, Ranked, Rerank
from appliance.engines.rkllm import RERANK_WINDOW
from appliance.engines.rkllm.abi import Mode
from appliance.engines.rkllm.job import Emit, JobContext, NpuJob
from appliance.engines.rkllm.model import Run

# The words that Qwen3-Reranker was trained on.
_BEFORE = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    'the Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
    "<|im_start|>user\n"
)
_INSTRUCTION = (
    "<Instruct>: Given a web search query, retrieve relevant passages that answer the query"
)
_AFTER = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"


class _RetrievalJob(NpuJob):
    """Takes one row of numbers from each of several inputs, and a turn for each."""

    def __init__(
        self,
        command: Embed | Rerank,
        context: JobContext,
        inputs: list[list[int]],
        mode: Mode,
        columns: slice | list[int],
    ) -> None:
        self.accepted = Accepted(command.job, sum(map(len, inputs)))
        self.rank = JobRank(command.priority, work_left(self.accepted.prompt_tokens, 0))
        self._context = context
        self._inputs = inputs
        self._mode = mode
        self._columns = columns
        self._rows: list[np.ndarray] = []

    def run_turn(self, emit: Emit) -> None:
        context, columns, tokens = self._context, self._columns, self._inputs[len(self._rows)]
        run = Run(tokens, len(tokens), self._mode)
        with context.npu.turn():
            if self.finished or self.should_yield:
                return
            context.runtime_cache.run_uncached(run)
        if self.finished:
            return
        if run.last_row is None or not (run.last_row.any() and np.isfinite(run.last_row).all()):
            raise context.model.explain(run, "read the text")
        if isinstance(columns, list) and max(columns) >= len(run.last_row):
            raise BadModelError("The tokenizer is another model's. Import it with its own.")
        self._rows.append(run.last_row[columns])
        self.rank.work -= len(tokens)
        if len(self._rows) == len(self._inputs):
            self.finished = True
            emit(self._result(np.array(self._rows, np.float64)))

    def _result(self, rows: np.ndarray) -> EngineOutput:
        raise NotImplementedError


class NpuEmbedding(_RetrievalJob):
    def __init__(self, command: Embed, context: JobContext) -> None:
        vocabulary, window = context.require_vocabulary(), context.window
        most = window if command.truncate else 2**31
        inputs = [vocabulary.encode_plain(text, framed=True, most=most) for text in command.texts]
        if (longest := max(map(len, inputs))) > window:
            raise ContextLengthError(
                f"An input has {longest} tokens, and this model's maximum context length is "
                f"{window} tokens. Shorten it, or leave out `truncate: false` to have it cut.",
                param="input",
            )
        inputs = [each or vocabulary.encode_plain(" ") for each in inputs]
        super().__init__(
            command, context, inputs, Mode.GET_LAST_HIDDEN_LAYER, slice(command.dimensions)
        )
        self._dimensions = command.dimensions

    def _result(self, rows: np.ndarray) -> Embedded:
        if (self._dimensions or 0) > rows.shape[1]:
            raise InvalidRequestError(
                f"The model's vectors have {rows.shape[1]} dimensions. Ask for no more.",
                param="dimensions",
            )
        vectors = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12)
        return Embedded(self.accepted.job, [vector.astype("<f4").tobytes() for vector in vectors])


class NpuReranking(_RetrievalJob):
    def __init__(self, command: Rerank, context: JobContext) -> None:
        vocabulary, window = context.require_vocabulary(), min(context.window, RERANK_WINDOW)
        yes, no = vocabulary.find("yes"), vocabulary.find("no")
        if yes is None or no is None or "<|im_start|>" not in vocabulary.controls:
            raise BadModelError("On the NPU, only Qwen3 rerankers work. Use one, or a GGUF build.")
        before, after = (vocabulary.encode(it, add_special=False) for it in (_BEFORE, _AFTER))
        room = window - len(before) - len(after)
        question = f"{_INSTRUCTION}\n<Query>: {command.query}\n<Document>:"
        if (asked := len(vocabulary.encode_plain(question))) >= room:
            raise prompt_too_long(str(window - room + asked), window)
        pairs = (vocabulary.encode_plain(f"{question} {it}", most=room) for it in command.documents)
        inputs = [before + pair + after for pair in pairs]
        super().__init__(command, context, inputs, Mode.GET_LOGITS, [yes, no])

    def _result(self, rows: np.ndarray) -> Ranked:
        yes, no = rows.T
        return Ranked(self.accepted.job, np.exp(yes - np.logaddexp(yes, no)).tolist())
