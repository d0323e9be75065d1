"""Showing images to a model, through llama.cpp's mtmd library and the model's projector."""

from __future__ import annotations

import ctypes
import hashlib
import weakref
from typing import TYPE_CHECKING

import llama_cpp as llama
from llama_cpp import mtmd_cpp as mtmd

from appliance.core.errors import BadModelError, InvalidRequestError, RocklingError
from appliance.engines.llamacpp import image_tokens, native
from appliance.engines.llamacpp.kv_cache import Sequence
from appliance.engines.llamacpp.model import LlamaModel
from appliance.engines.prompt_cache.cache import PromptCache
from appliance.engines.prompt_cache.memory import State
from appliance.engines.prompt_cache.prefix import Prefix

if TYPE_CHECKING:
    from PIL.Image import Image


class Tile:
    """An image, or one of the parts that a model cuts it into, ready for the projector."""

    def __init__(self, chunk: mtmd.mtmd_input_chunk_p, content: bytes) -> None:
        self.chunk = mtmd.mtmd_input_chunk_copy(chunk)
        weakref.finalize(self, mtmd.mtmd_input_chunk_free, self.chunk)
        size = mtmd.mtmd_input_chunk_get_n_tokens(chunk)
        self.cells = image_tokens.of_image(content, size, mtmd.mtmd_input_chunk_get_n_pos(chunk))


class Projector:
    def __init__(self, path: str, model: LlamaModel, cache: PromptCache, *, on_gpu: bool) -> None:
        self._model = model
        self._cache = cache
        mtmd.mtmd_helper_log_set(native.log_callback, ctypes.c_void_p())
        params = mtmd.mtmd_context_params_default()
        params.use_gpu = on_gpu
        params.n_threads = model.threads.size
        params.print_timings = params.warmup = False
        self._handle = mtmd.mtmd_init_from_file(path.encode(), model.handle, params)
        if self._handle:
            weakref.finalize(self, mtmd.mtmd_free, self._handle)
        if not self._handle or not mtmd.mtmd_support_vision(self._handle):
            raise _unusable("it is not for images" if self._handle else native.take_error())

    def lay_out(self, data: bytes, max_pixels: int) -> list[int | Tile]:
        """An image file as the model reads it: its tiles, and the tokens around them."""
        from appliance.engines import images  # A plain chat goes without Pillow.

        chunks = mtmd.mtmd_input_chunks_init()
        try:
            self._preprocess(images.decode(data, max_pixels), chunks)
            digest = hashlib.sha256(data).digest()
            parts: list[int | Tile] = []
            for index in range(mtmd.mtmd_input_chunks_size(chunks)):
                chunk = mtmd.mtmd_input_chunks_get(chunks, index)
                if mtmd.mtmd_input_chunk_get_type(chunk) == mtmd.MTMD_INPUT_CHUNK_TYPE_TEXT:
                    parts += _tokens_of(chunk)
                else:
                    self._check_fits_a_batch(chunk)
                    parts.append(Tile(chunk, b"%s%d" % (digest, index)))
            return parts
        finally:
            mtmd.mtmd_input_chunks_free(chunks)

    def show(self, tile: Tile, sequence: Sequence) -> None:
        """Have the model read `tile`. mtmd sees to M-RoPE and to non-causal attention."""
        if mtmd.mtmd_helper_decode_image_chunk(
            self._handle,
            self._model.context,
            tile.chunk,
            self._embeddings(tile),
            sequence.position,
            sequence.id,
            self._model.batch_size,
            ctypes.byref(llama.llama_pos()),
            mtmd.mtmd_helper_post_decode_callback(),
            None,
        ):
            raise _failure()
        sequence.extend(tile.cells)

    def _preprocess(self, image: Image, chunks: mtmd.mtmd_input_chunks_p) -> None:
        pixels = ctypes.cast(ctypes.c_char_p(image.tobytes()), ctypes.POINTER(ctypes.c_uint8))
        bitmap = mtmd.mtmd_bitmap_init(image.width, image.height, pixels)
        # mtmd gets the marker alone: it would log a prompt, and take a user's text for markup.
        marker = mtmd.mtmd_default_marker()
        text = mtmd.mtmd_input_text(marker, len(marker), add_special=False, parse_special=True)
        bitmaps = (mtmd.mtmd_bitmap_p_ctypes * 1)(bitmap)
        failed = mtmd.mtmd_tokenize(self._handle, chunks, ctypes.byref(text), bitmaps, 1)
        mtmd.mtmd_bitmap_free(bitmap)
        if failed:
            raise InvalidRequestError(
                f"The model cannot take an image of {image.width} x {image.height} pixels: "
                f"{native.take_error()}. Send it in another size."
            )

    def _check_fits_a_batch(self, chunk: mtmd.mtmd_input_chunk_p) -> None:
        """Where all of an image attends to all of it, reading it in parts would garble it."""
        size = mtmd.mtmd_input_chunk_get_n_tokens(chunk)
        if size > self._model.batch_size and mtmd.mtmd_decode_use_non_causal(self._handle, chunk):
            raise InvalidRequestError(
                f"The model has to read this image's {size} tokens at once, but its batch is "
                f"{self._model.batch_size}. Raise the setting: rockling set MODEL batch_size={size}"
            )

    def _embeddings(self, tile: Tile) -> ctypes.Array[ctypes.c_float]:
        """They share the prompt cache's memory, and serve the same image after any other text."""
        key = Prefix.of("embeddings", tile.cells[:1])
        count: int = len(tile.cells) * llama.llama_model_n_embd_inp(self._model.handle)
        floats = ctypes.c_float * count
        if saved := self._cache.fetch(key):
            return floats.from_buffer(saved[1])
        if mtmd.mtmd_encode_chunk(self._handle, tile.chunk):
            raise _failure()
        output = floats.from_address(
            ctypes.addressof(mtmd.mtmd_get_output_embd(self._handle).contents)
        )

        def fill(state: State) -> None:
            state[:] = bytes(output)

        self._cache.save(key, ctypes.sizeof(output), fill)
        return output


def _tokens_of(chunk: mtmd.mtmd_input_chunk_p) -> list[int]:
    count = ctypes.c_size_t()
    tokens = mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.byref(count))[: count.value]
    if llama.LLAMA_TOKEN_NULL in tokens:
        raise _unusable("the model lacks the tokens that go around an image")
    return list(tokens)


def _unusable(reason: str) -> BadModelError:
    return BadModelError(
        f"llama.cpp cannot use the model's projector: {reason}. "
        "Add the model again, with the mmproj file that was published with it."
    )


def _failure() -> RocklingError:
    return RocklingError(
        f"llama.cpp could not read an image: {native.take_error()}. Try a smaller one."
    )
