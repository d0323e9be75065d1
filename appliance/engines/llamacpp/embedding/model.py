"""A context that pools: feed it several inputs, and read a vector or a score for each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import llama_cpp as llama
import numpy as np

from appliance.core.errors import BadModelError
from appliance.engines.llamacpp import native
from appliance.engines.llamacpp.embedding.inputs import EncoderInput
from appliance.engines.llamacpp.embedding.weights import Floats, TokenTypes, Weights
from appliance.engines.llamacpp.model import context_params, create_context, is_recurrent
from appliance.engines.llamacpp.step_watch import StepWatch
from appliance.engines.llamacpp.threads import ThreadPool
from appliance.engines.protocol import Load

_MOST_SEQUENCES = 64
_POOLS_FOR_VECTORS = (
    llama.LLAMA_POOLING_TYPE_MEAN,
    llama.LLAMA_POOLING_TYPE_CLS,
    llama.LLAMA_POOLING_TYPE_LAST,
)
_POOLS_AT_THE_END = (llama.LLAMA_POOLING_TYPE_LAST, llama.LLAMA_POOLING_TYPE_RANK)
# llama.cpp turns these models' outputs into probabilities itself.
_GIVES_PROBABILITIES = ("qwen3", "qwen3vl")
# A batch of no more is over so soon that watching for a pause would only slow it.
_QUERY_TOKENS = 32


class Span(NamedTuple):
    """What one batch reads of an input."""

    sequence: int
    input: EncoderInput
    start: int
    end: int


class EncoderModel:
    def __init__(self, command: Load) -> None:
        options, ranks = command.options, command.task == "rerank"
        threads = native.start(options.threads, options.numa)
        self.weights = Weights(command.path, options)
        handle = self.weights.handle
        # Beyond its table of positions, BERT would abort.
        self.window: int = min(options.context, llama.llama_model_n_ctx_train(handle) or 2**21)
        self.batch_size = options.batch_size
        sequences = options.parallel + 1 if is_recurrent(handle) else _MOST_SEQUENCES
        self.sequences = min(sequences, self.batch_size)
        outputs = llama.llama_model_n_cls_out if ranks else llama.llama_model_n_embd_out
        self.width: int = outputs(handle)
        self._token_types = TokenTypes.of(self.weights) if ranks else None

        params = context_params(options, threads)
        params.embeddings = True
        params.pooling_type = llama.LLAMA_POOLING_TYPE_RANK if ranks else self._vector_pooling()
        params.n_seq_max = self.sequences
        params.n_ctx = self.window + self.batch_size + self.sequences
        self._context = self._create_context(params, self.batch_size)
        # Whether a long input can be read over several batches, beside which others then fit.
        self.reads_in_parts = bool(
            llama.llama_get_memory(self._context)
            and llama.llama_get_causal_attn(self._context)
            and params.pooling_type in _POOLS_AT_THE_END
        )
        if not self.reads_in_parts and self.window > self.batch_size:
            llama.llama_free(self._context)
            self._context = self._create_context(params, self.window)
        self._threads = ThreadPool(self._context, threads)
        self.watch = StepWatch(self._threads, options.backend)
        self._memory = llama.llama_get_memory(self._context)
        self._compute = (
            llama.llama_encode if llama.llama_model_has_encoder(handle) else llama.llama_decode
        )
        row_width = llama.llama_model_n_embd(handle) if self._token_types else 0
        self._batch = llama.llama_batch_init(params.n_batch, row_width, 1)

    def read(self, spans: Sequence[Span]) -> list[Floats]:
        """The outputs of the inputs that end here."""
        self._fill(spans)
        ended = [span.sequence for span in spans if span.end == len(span.input.tokens)]
        watching = self.watch.begin() if self._batch.n_tokens > _QUERY_TOKENS else None
        try:
            with self._threads.computing(), native.aborting(self._context, watching):
                status = self._compute(self._context, self._batch)
            if status:
                raise native.compute_error()
            return [self._output(sequence) for sequence in ended]
        finally:
            for sequence in ended:
                self.forget(sequence)

    def forget(self, sequence: int) -> None:
        if self._memory:
            llama.llama_memory_seq_rm(self._memory, sequence, -1, -1)

    def score(self, output: Floats) -> float:
        if self.weights.architecture in _GIVES_PROBABILITIES:
            return float(output[0])
        if len(output) == 1:
            return (1 + math.tanh(output[0] / 2)) / 2  # The sigmoid, safe from overflow.
        odds = np.exp(output - output.max())
        yes_first = llama.llama_model_cls_label(self.weights.handle, 0) == b"yes"
        return float(odds[0 if yes_first else -1] / odds.sum())

    def _create_context(
        self, params: llama.llama_context_params, tokens: int
    ) -> llama.llama_context_p:
        # llama.cpp aborts unless a full batch divides evenly among the sequences.
        params.n_batch = params.n_ubatch = tokens + -tokens % self.sequences
        return create_context(self.weights.handle, params)

    def _vector_pooling(self) -> int:
        stated = self.weights.metadata(f"{self.weights.architecture}.pooling_type")
        known = (pooling for pooling in _POOLS_FOR_VECTORS if str(pooling) == stated)
        return int(next(known, llama.LLAMA_POOLING_TYPE_MEAN))

    def _fill(self, spans: Sequence[Span]) -> None:
        batch, row = self._batch, 0
        for span in spans:
            for position in range(span.start, span.end):
                batch.pos[row] = position
                batch.logits[row] = True  # Pooling needs every token's output.
                batch.n_seq_id[row] = 1
                batch.seq_id[row][0] = span.sequence
                row += 1
        batch.n_tokens = row
        if self._token_types:
            vectors = np.concatenate([self._token_types.vectors(*span.input) for span in spans])
            np.ctypeslib.as_array(batch.embd, vectors.shape)[:] = vectors
        else:
            tokens = np.concatenate([span.input.tokens[span.start : span.end] for span in spans])
            np.ctypeslib.as_array(batch.token, tokens.shape)[:] = tokens

    def _output(self, sequence: int) -> Floats:
        pointer = llama.llama_get_embeddings_seq(self._context, sequence)
        output: Floats = np.ctypeslib.as_array(pointer, (self.width,)).copy()
        if not np.isfinite(output).all():
            raise BadModelError(
                "The model's output is not a number. Pull another build of it, or try: "
                "rockling set MODEL flash_attention=off"
            )
        return output
