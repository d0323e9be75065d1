"""Images to embeddings, through a model's .rknn encoder and the RKNN runtime."""

import ctypes
from ctypes import byref, c_char, c_float, c_int8, c_int32, c_uint8, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from appliance.board.soc import soc
from appliance.core.errors import RocklingError, UnavailableError
from appliance.engines.rkllm import runtimes
from appliance.engines.rkllm.abi import Floats, open_library, struct
from appliance.engines.vocabulary import HfVocabulary

Counts = struct("rknn_input_output_num", n_input=c_uint32, n_output=c_uint32)
Tensor = struct(
    "rknn_tensor_attr",
    index=c_uint32,
    n_dims=c_uint32,
    dims=c_uint32 * 16,
    name=c_char * 256,
    n_elems=c_uint32,
    size=c_uint32,
    fmt=c_int32,
    type=c_int32,
    qnt_type=c_int32,
    fl=c_int8,
    zp=c_int32,
    scale=c_float,
    w_stride=c_uint32,
    size_with_stride=c_uint32,
    pass_through=c_uint8,
    h_stride=c_uint32,
)
Input = struct(
    "rknn_input",
    index=c_uint32,
    buf=c_void_p,
    size=c_uint32,
    pass_through=c_uint8,
    type=c_int32,
    fmt=c_int32,
)
Output = struct(
    "rknn_output",
    want_float=c_uint8,
    is_prealloc=c_uint8,
    index=c_uint32,
    buf=Floats,
    size=c_uint32,
)
_QUERY_COUNTS, _QUERY_INPUT, _QUERY_OUTPUT = range(3)
_NCHW, _NHWC, _UINT8 = 0, 1, 3
_GREY = (128, 128, 128)
_ENCODER_CORES = {"rk3588": 0b111, "rk3576": 0b11}


class ImageTags(NamedTuple):
    start: str
    end: str
    content: str


# By a word in the model's name. The first is by far the most common.
IMAGE_TAGS = {
    "qwen": ImageTags("<|vision_start|>", "<|vision_end|>", "<|image_pad|>"),
    "internvl": ImageTags("<img>", "</img>", "<IMG_CONTEXT>"),
    "deepseek": ImageTags("", "", "<\uff5c\u2581pad\u2581\uff5c>"),
    "minicpm": ImageTags("<image>", "</image>", "<unk>"),
}


class ImageEmbeddings(NamedTuple):
    # By image, token, encoder output and dimension.
    embeddings: np.ndarray
    size: tuple[int, int]


class VisionEncoder:
    """Creating one and encoding need the caller to have the NPU."""

    def __init__(self, library: Path, path: Path, core_mask: int) -> None:
        self._library = open_library(library)
        self._name = path.name
        self._context = c_uint64()
        self._check(self._library.rknn_init(byref(self._context), bytes(path), 0, 0, None))
        if core_mask:  # A chip with fused-off cores refuses, and then runs it on one.
            self._library.rknn_set_core_mask(self._context, core_mask)
        counts = self._query(_QUERY_COUNTS, Counts())
        picture = self._query(_QUERY_INPUT, Tensor())
        outputs = [self._query(_QUERY_OUTPUT, Tensor(index=n)) for n in range(counts.n_output)]
        shapes = {tuple(n for n in each.dims[: each.n_dims] if n > 1) for each in outputs}
        if counts.n_input != 1 or picture.n_dims != 4 or [len(each) for each in shapes] != [2]:
            raise UnavailableError(
                f"{path.name} is not a language model's image encoder. Import the model with the "
                ".rknn file that was published beside it."
            )
        height, width = picture.dims[2:4] if picture.fmt == _NCHW else picture.dims[1:3]
        self.size: tuple[int, int] = (width, height)
        self._shape: tuple[int, ...] = shapes.pop()
        self._outputs = len(outputs)
        self.tokens = self._shape[0]

    def fit(self, image: Image.Image) -> np.ndarray:
        """Centred on a grey square, at the encoder's size. It shrinks first, to spare memory."""
        longest = max(image.size)
        (width, height), square = image.size, Image.new("RGB", self.size, _GREY)
        size = max(1, width * square.width // longest), max(1, height * square.height // longest)
        corner = (square.width - size[0]) // 2, (square.height - size[1]) // 2
        square.paste(image.resize(size, Image.Resampling.BILINEAR), corner)
        return np.ascontiguousarray(square, np.uint8)

    def encode(self, pixels: np.ndarray) -> np.ndarray:
        library, context, count = self._library, self._context, self._outputs
        given = Input(buf=pixels.ctypes.data, size=pixels.nbytes, type=_UINT8, fmt=_NHWC)
        outputs = (Output * count)(*(Output(want_float=1, index=n) for n in range(count)))
        self._check(library.rknn_inputs_set(context, 1, byref(given)))
        self._check(library.rknn_run(context, None))
        self._check(library.rknn_outputs_get(context, count, outputs, None))
        stacked = np.stack([np.ctypeslib.as_array(each.buf, self._shape) for each in outputs], 1)
        library.rknn_outputs_release(context, count, outputs)
        return stacked

    def _query(self, question: int, answer: Any) -> Any:
        size = ctypes.sizeof(answer)
        self._check(self._library.rknn_query(self._context, question, byref(answer), size))
        return answer

    def _check(self, status: int) -> None:
        if status < 0:
            raise UnavailableError(
                f"The RKNN runtime could not run {self._name} (error {status}). Use an encoder "
                "built for this board's chip, or free some memory; the log has the details. One "
                "from a newer toolkit needs: rockling engine install rknn --version 2.5.0"
            )


def load_encoder(companions: list[Path]) -> VisionEncoder | RocklingError:
    """Trouble with images is no reason to refuse text."""
    path = next((it for it in companions if it.suffix.lower() == ".rknn"), None)
    if path is None:
        return UnavailableError("The model has no .rknn encoder. Import it with one.")
    if runtimes.rknn_path() not in companions:
        return UnavailableError("Images need the RKNN runtime. Run: rockling engine install rknn")
    try:
        return VisionEncoder(runtimes.rknn_path(), path, _ENCODER_CORES.get(soc() or "", 0))
    except RocklingError as error:
        return error


def image_tags_of(path: Path, vocabulary: HfVocabulary | None) -> ImageTags:
    """By the tokens that the model has, and by its name, since families borrow vocabularies."""
    named = [tags for family, tags in IMAGE_TAGS.items() if family in path.name.lower()]
    others = [IMAGE_TAGS[family] for family in ("internvl", "minicpm", "qwen", "deepseek")]
    for tags in named + others:
        if vocabulary and all(vocabulary.find(tag) is not None for tag in tags if tag):
            return tags
    return named[0] if named else IMAGE_TAGS["qwen"]
