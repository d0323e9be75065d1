"""What conversion asks of llama.cpp itself: tokenising and quantising."""

import ctypes
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import llama_cpp

from appliance.core.errors import BadModelError
from appliance.core.units import MB
from appliance.engines.llamacpp import backends
from appliance.models.formats.gguf_header import FILE_TYPES

_QUANTISER_BUFFER = 64 * MB
_TENSOR_COUNTER = re.compile(r"\[ *(\d+)/ *(\d+)\]")


def tokenize(vocabulary: Path, texts: Sequence[str]) -> list[list[int]]:
    """Each text's tokens, with any that the vocabulary adds around it."""
    params = llama_cpp.llama_model_default_params()
    params.vocab_only = True
    log: list[str] = []
    with _listening(log.append):
        model = llama_cpp.llama_model_load_from_file(os.fsencode(vocabulary), params)
        if not model:
            raise BadModelError(
                f"llama.cpp cannot load the checkpoint's tokenizer ({_complaint(log)}). "
                "Check that tokenizer.json is the model's own."
            )
        try:
            return [_tokenize(model, text.encode()) for text in texts]
        finally:
            llama_cpp.llama_model_free(model)


def _tokenize(model: llama_cpp.llama_model_p, text: bytes) -> list[int]:
    vocab = llama_cpp.llama_model_get_vocab(model)
    assert vocab is not None
    tokens = (llama_cpp.llama_token * (3 * len(text) + 8))()  # A space may be spelt in three bytes.
    count = llama_cpp.llama_tokenize(vocab, text, len(text), tokens, len(tokens), True, True)
    return list(tokens[:count])


def quantize(source: Path, target: Path, quant: str, progress: Callable[[float], None]) -> None:
    params = llama_cpp.llama_model_quantize_default_params()
    params.ftype = FILE_TYPES[quant]
    params.max_buf_size = _QUANTISER_BUFFER
    log: list[str] = []

    def listen(line: str) -> None:
        log.append(line)
        # The quantiser reports its progress nowhere but in the log.
        if counter := _TENSOR_COUNTER.match(line):
            progress((int(counter[1]) - 1) / int(counter[2]))

    with _listening(listen):
        failed = llama_cpp.llama_model_quantize(
            os.fsencode(source), os.fsencode(target), ctypes.pointer(params)
        )
    if not failed:
        progress(1)
        return

    # C++ streams do not say why a write failed. If the disk is to blame, this one does.
    with target.open("ab") as file:
        file.write(bytes(MB))
    if "requantizing" in _complaint(log):
        raise BadModelError(
            f"{source.name} is already quantised, and doing it again would spoil it. "
            "Leave out --quant, or start from an f16 or bf16 file."
        )
    raise BadModelError(
        f"llama.cpp cannot quantise {source.name} to {quant} ({_complaint(log)}). "
        "Check that the file is a whole GGUF model, or choose another quantisation."
    )


def _complaint(log: list[str]) -> str:
    failures = (line for line in log if "error" in line or "failed" in line)
    return next(failures, "no reason given").split(": ", 1)[-1].strip()[:300]


@contextmanager
def _listening(listener: Callable[[str], None]) -> Iterator[None]:
    """Divert llama.cpp's log, which is global to the process."""
    callback = llama_cpp.llama_log_callback(
        lambda _level, text, _data: listener(text.decode(errors="replace"))
    )
    previous, previous_data = llama_cpp.llama_log_callback(), ctypes.c_void_p()
    llama_cpp.llama_log_get(ctypes.pointer(previous), ctypes.pointer(previous_data))
    llama_cpp.llama_log_set(callback, ctypes.c_void_p())
    try:
        backends.load()
        yield
    finally:
        llama_cpp.llama_log_set(previous, previous_data)
