"""A loaded GGUF model and its context: feed a batch, read logits."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Container, Sequence
from functools import cached_property
from typing import NamedTuple

import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from appliance.core.errors import BadModelError
from appliance.engines.llamacpp import native
from appliance.engines.llamacpp.rpc import client
from appliance.engines.llamacpp.threads import ThreadPool
from appliance.engines.llamacpp.vocabulary import LlamaVocabulary
from appliance.engines.protocol import Adapter
from appliance.settings.model import NO_BACKEND, Loading

_ABORTED = 2
_KV_TYPES = {"f16": llama.GGML_TYPE_F16, "q8_0": llama.GGML_TYPE_Q8_0, "q4_0": llama.GGML_TYPE_Q4_0}
_FLASH_ATTENTION = {"auto": -1, "off": 0, "on": 1}
_LOAD_MODES = {
    (False, False): llama.LLAMA_LOAD_MODE_NONE,
    (True, False): llama.LLAMA_LOAD_MODE_MMAP,
    (False, True): llama.LLAMA_LOAD_MODE_MLOCK,
    (True, True): llama.LLAMA_LOAD_MODE_MMAP_MLOCK,
}


class Chunk(NamedTuple):
    """Consecutive tokens of one sequence. Those whose index is in `outputs` get logits."""

    sequence: int
    position: int
    tokens: Sequence[int]
    outputs: Container[int]


class LlamaModel:
    def __init__(self, path: str, options: Loading) -> None:
        threads = native.start(options.threads, options.numa)
        self.handle = load_weights(path, options)
        self.context = create_context(self.handle, context_params(options, threads))
        self.threads = ThreadPool(self.context, threads)
        self._logits_per_row = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(self.handle))
        self.batch_size: int = llama.llama_n_batch(self.context)
        self._batch = llama.llama_batch_init(self.batch_size, 0, 1)
        self._loras: dict[tuple[str, str], llama.llama_adapter_lora_p] = {}
        self._adapter: Adapter | None = None

    @cached_property
    def vocabulary(self) -> LlamaVocabulary:
        """On demand, since the model that proves a build has no tokenizer."""
        return LlamaVocabulary(self.handle)

    def decode(self, chunks: list[Chunk], unless: Callable[[], bool] | None = None) -> bool:
        """False if `unless` came true meanwhile. None of the batch has been read then."""
        batch, row = self._batch, 0
        tokens, positions, wanted = batch.token, batch.pos, batch.logits
        for chunk in chunks:
            for offset, token in enumerate(chunk.tokens):
                tokens[row] = token
                positions[row] = chunk.position + offset
                wanted[row] = offset in chunk.outputs
                batch.n_seq_id[row] = 1
                batch.seq_id[row][0] = chunk.sequence
                row += 1
        batch.n_tokens = row
        with self.threads.computing(), native.aborting(self.context, unless):
            status = llama.llama_decode(self.context, batch)
        if status not in (0, _ABORTED):
            raise native.compute_error()
        return not status

    def warm_up(self) -> None:
        """Read a full batch, and forget it."""
        tokens = [row % self._logits_per_row for row in range(self.batch_size)]
        self.decode([Chunk(0, 0, tokens, [len(tokens) - 1])])
        llama.llama_memory_clear(llama.llama_get_memory(self.context), True)

    def logits(self, row: int) -> NDArray[np.float32]:
        """A view that lasts until the next batch."""
        pointer = llama.llama_get_logits_ith(self.context, row)
        return np.ctypeslib.as_array(pointer, (self._logits_per_row,))

    def load_adapter(self, adapter: Adapter) -> llama.llama_adapter_lora_p:
        key = adapter.path, adapter.stamp
        if key not in self._loras:
            lora = llama.llama_adapter_lora_init(self.handle, adapter.path.encode())
            if not lora:
                raise BadModelError(
                    f"The adapter does not fit this model: {native.take_error()}. "
                    "Use one that was trained on the same base model."
                )
            self._loras[key] = lora
        return self._loras[key]

    def use_adapter(self, adapter: Adapter | None) -> None:
        """An adapter applies to whole batches."""
        if adapter == self._adapter:
            return
        self._adapter = adapter
        if adapter is None:
            llama.llama_set_adapters_lora(self.context, None, 0, None)
        else:
            loras = (llama.llama_adapter_lora_p_ctypes * 1)(self.load_adapter(adapter))
            scales = (ctypes.c_float * 1)(adapter.scale)
            llama.llama_set_adapters_lora(self.context, loras, 1, scales)


def load_weights(path: str, options: Loading) -> llama.llama_model_p:
    params = llama.llama_model_default_params()
    params.load_mode = _LOAD_MODES[options.mmap, options.mlock]
    params.n_gpu_layers = options.gpu_layers
    params.main_gpu = options.main_gpu
    # Only the CPU's own kernels can read weights that have been repacked for them.
    params.use_extra_bufts = options.backend == NO_BACKEND
    if options.nodes:
        params.devices = ctypes.addressof(client.devices(options.nodes))
    if options.tensor_split:
        params.tensor_split = (ctypes.c_float * llama.llama_max_devices())(*options.tensor_split)
    params.progress_callback = llama.llama_progress_callback(lambda _done, _user_data: True)
    model = llama.llama_model_load_from_file(path.encode(), params)
    if not model:
        raise BadModelError(
            f"llama.cpp cannot load the file: {native.take_error()}. "
            "Pull another GGUF build of this model."
        )
    return model


def is_recurrent(model: llama.llama_model_p) -> bool:
    return bool(llama.llama_model_is_recurrent(model) or llama.llama_model_is_hybrid(model))


def context_params(options: Loading, threads: int) -> llama.llama_context_params:
    params = llama.llama_context_default_params()
    # llama.cpp cuts its batch to the context, and aborts unless every sequence has a row in it.
    params.n_ctx = max(options.context, options.parallel)
    params.n_batch = params.n_ubatch = options.batch_size
    params.n_seq_max = options.parallel
    params.n_threads = params.n_threads_batch = threads
    params.type_k = params.type_v = _KV_TYPES[options.kv_type]
    params.flash_attn_type = _FLASH_ATTENTION[options.flash_attention]
    params.kv_unified = True  # Any one request may use the whole context.
    params.swa_full = True  # Lets a sliding-window model go back to any shared prefix.
    params.no_perf = True
    return params


def create_context(
    model: llama.llama_model_p, params: llama.llama_context_params
) -> llama.llama_context_p:
    context = llama.llama_init_from_model(model, params)
    if not context:
        raise BadModelError(
            f"llama.cpp cannot run the model with these settings: {native.take_error()}. "
            "Check `context`, `kv_type` and `flash_attention` with `rockling show`."
        )
    return context
