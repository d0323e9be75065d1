"""Embeddings from the last hidden layer, and reranking from logits, as Qwen3's models do them."""

import numpy as np

from appliance.engines.protocol import Accepted, Embed, Embedded, Ranked, Rerank
from appliance.engines.rkllm import RERANK_WINDOW
from appliance.engines.rkllm.abi import Mode
from appliance.engines.rkllm.model import Run
from appliance.engines.rkllm.tasks import Parts, Task, Tell
from appliance.errors import BadModelError, ContextLengthError, InvalidRequestError, prompt_too_long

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


class _Reading(Task):
    """Takes one row of numbers from each of several inputs."""

    def __init__(self, job: int, parts: Parts, inputs: list[list[int]]) -> None:
        self.accepted = Accepted(job, sum(map(len, inputs)))
        self._parts = parts
        self._inputs = inputs

    def _rows(self, mode: Mode, columns: slice | list[int]) -> np.ndarray | None:
        """None if the task was cancelled."""
        parts, rows = self._parts, []
        for tokens in self._inputs:
            run = Run(tokens, len(tokens), mode)
            with parts.npu.turn():  # For each input, so that other models get a word in.
                if not self.over:
                    parts.recall.run_afresh(run)
            if self.over:
                return None
            if run.last_row is None or not (run.last_row.any() and np.isfinite(run.last_row).all()):
                raise parts.model.explain(run, "read the text")
            if isinstance(columns, list) and max(columns) >= len(run.last_row):
                raise BadModelError("The tokenizer is another model's. Import it with its own.")
            rows.append(run.last_row[columns])
        return np.array(rows, np.float64)


class Embedding(_Reading):
    def __init__(self, order: Embed, parts: Parts) -> None:
        vocabulary, window = parts.require_vocabulary(), parts.window
        most = window if order.truncate else 2**31
        inputs = [vocabulary.encode_plain(text, framed=True, most=most) for text in order.texts]
        if (longest := max(map(len, inputs))) > window:
            raise ContextLengthError(
                f"An input has {longest} tokens, and the model reads {window}. Shorten it, or "
                "leave out `truncate: false` to have it cut.",
                param="input",
            )
        super().__init__(
            order.job, parts, [each or vocabulary.encode_plain(" ") for each in inputs]
        )
        self._dimensions = order.dimensions

    def perform(self, tell: Tell) -> None:
        vectors = self._rows(Mode.GET_LAST_HIDDEN_LAYER, slice(self._dimensions))
        if vectors is None:
            return
        if (self._dimensions or 0) > vectors.shape[1]:
            raise InvalidRequestError(
                f"The model's vectors have {vectors.shape[1]} dimensions. Ask for no more.",
                param="dimensions",
            )
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
        tell(Embedded(self.accepted.job, [vector.astype("<f4").tobytes() for vector in vectors]))


class Reranking(_Reading):
    def __init__(self, order: Rerank, parts: Parts) -> None:
        vocabulary, window = parts.require_vocabulary(), min(parts.window, RERANK_WINDOW)
        yes, no = vocabulary.find("yes"), vocabulary.find("no")
        if yes is None or no is None or "<|im_start|>" not in vocabulary.controls:
            raise BadModelError("On the NPU, only Qwen3 rerankers work. Use one, or a GGUF build.")
        self._answers = [yes, no]
        before, after = (vocabulary.encode(it, add_special=False) for it in (_BEFORE, _AFTER))
        room = window - len(before) - len(after)
        question = f"{_INSTRUCTION}\n<Query>: {order.query}\n<Document>:"
        if (asked := len(vocabulary.encode_plain(question))) >= room:
            raise prompt_too_long(str(window - room + asked), window)
        pairs = (vocabulary.encode_plain(f"{question} {it}", most=room) for it in order.documents)
        super().__init__(order.job, parts, [before + pair + after for pair in pairs])

    def perform(self, tell: Tell) -> None:
        if (logits := self._rows(Mode.GET_LOGITS, self._answers)) is not None:
            yes, no = logits.T
            tell(Ranked(self.accepted.job, np.exp(yes - np.logaddexp(yes, no)).tolist()))
