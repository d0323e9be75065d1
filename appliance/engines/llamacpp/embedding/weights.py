"""A loaded encoder's weights and metadata, with the two tables that llama.cpp does not hand out."""

from __future__ import annotations

import ctypes
import os
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p

import gguf
import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from appliance.engines.llamacpp.backends import bind
from appliance.engines.llamacpp.model import load_weights
from appliance.settings.model import Loading

Floats = NDArray[np.float32]


class Weights:
    def __init__(self, path: str, options: Loading) -> None:
        self.path = path
        self.handle = load_weights(path, options)
        self.vocab = llama.llama_model_get_vocab(self.handle)
        self.architecture = self.metadata("general.architecture")
        self.wordpiece = llama.llama_vocab_type(self.vocab) == llama.LLAMA_VOCAB_TYPE_WPM

    def metadata(self, key: str) -> str:
        size = llama.llama_model_meta_val_str(self.handle, key.encode(), b"", 0)
        buffer = ctypes.create_string_buffer(max(size, 0) + 1)
        llama.llama_model_meta_val_str(self.handle, key.encode(), buffer, len(buffer))
        return buffer.value.decode(errors="replace")


class TokenTypes:
    """BERT tells a document from its query by adding a second type's vector to each token's.

    llama.cpp always adds the first type's. So pairs go in as vectors, not as tokens, and the
    document's carry the difference between the two.
    """

    def __init__(self, words: _Table, types: _Table) -> None:
        self._words = words
        first, second = types.rows(np.arange(2, dtype=np.int32))
        self._difference = second - first

    @classmethod
    def of(cls, weights: Weights) -> TokenTypes | None:
        if not weights.wordpiece:
            return None
        width = llama.llama_model_n_embd(weights.handle)
        tables = _map_tables(weights.path, width, "token_embd.weight", "token_types.weight")
        return cls(*tables) if tables and len(tables[1].data) > 1 else None

    def vectors(self, tokens: NDArray[np.int32], document: int) -> Floats:
        vectors = self._words.rows(tokens)
        vectors[document:] += self._difference
        return vectors


class _Table:
    def __init__(self, path: str, start: int, size: int, kind: int, width: int) -> None:
        self._kind = gguf.GGMLQuantizationType(kind)
        per_block, block_bytes = gguf.GGML_QUANT_SIZES[self._kind]
        data = np.memmap(path, np.uint8, "r", start, size)
        self.data = data.reshape(-1, width // per_block * block_bytes)

    def rows(self, indices: NDArray[np.int32]) -> Floats:
        return gguf.dequantize(np.asarray(self.data[indices]), self._kind)


class _OpenParams(ctypes.Structure):
    _fields_ = (("no_alloc", ctypes.c_bool), ("context", c_void_p))


def _map_tables(path: str, width: int, *names: str) -> list[_Table]:
    """All or none. Through ggml, since the gguf package takes seconds over a vocabulary."""
    open_file = bind("gguf_init_from_file", c_void_p, c_char_p, _OpenParams)
    if not (file := open_file(os.fsencode(path), _OpenParams(no_alloc=True))):
        return []

    def table(index: int) -> _Table:
        data = bind("gguf_get_data_offset", c_size_t, c_void_p)(file)
        offset = bind("gguf_get_tensor_offset", c_size_t, c_void_p, c_int64)(file, index)
        size = bind("gguf_get_tensor_size", c_size_t, c_void_p, c_int64)(file, index)
        kind = bind("gguf_get_tensor_type", c_int, c_void_p, c_int64)(file, index)
        return _Table(path, data + offset, size, kind, width)

    try:
        find = bind("gguf_find_tensor", c_int64, c_void_p, c_char_p)
        found = [find(file, name.encode()) for name in names]
        return list(map(table, found)) if min(found) >= 0 else []
    finally:
        bind("gguf_free", None, c_void_p)(file)
