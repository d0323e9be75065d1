"""Tiny vision projectors with seeded random weights, for the models of `tiny_models`."""

import base64
import io

import gguf
import numpy as np
from PIL import Image

from tests.support import tiny_models
from tests.support.tiny_models import TOKENS, WIDTH, write_gguf

# Gemma 3's sees an image whole and non-causally, Idefics 3's in tiles, and Qwen's with M-RoPE.
KINDS = ["gemma3", "idefics3", "qwen2vl_merger"]
SIDE, PATCH, MERGE, EYE, HIDDEN = 40, 4, 2, 32, 48
TILE_TOKENS = (SIDE // PATCH // MERGE) ** 2

_MERGED = EYE * MERGE**2
_LINEAR = {
    **{f"v.blk.0.attn_{name}": (EYE, EYE) for name in ("q", "k", "v", "out")},
    "v.blk.0.ffn_up": (HIDDEN, EYE),
    "v.blk.0.ffn_down": (EYE, HIDDEN),
}
_POSITIONS = {"v.position_embd.weight": ((SIDE // PATCH) ** 2, EYE)}
_HEADS = {
    "gemma3": {
        **_POSITIONS,
        "mm.soft_emb_norm.weight": (EYE,),
        "mm.input_projection.weight": (EYE, WIDTH),
    },
    "idefics3": {**_POSITIONS, "mm.model.fc.weight": (WIDTH, _MERGED)},
    "qwen2vl_merger": {
        "v.patch_embd.weight.1": (EYE, 3, PATCH, PATCH),
        "mm.0.weight": (_MERGED, _MERGED),
        "mm.0.bias": (_MERGED,),
        "mm.2.weight": (WIDTH, _MERGED),
        "mm.2.bias": (WIDTH,),
    },
}


def write_vision_model(folder, kind="gemma3", **options):
    """Write a model and its projector into `folder`, and return the two files."""
    folder.mkdir(parents=True, exist_ok=True)
    model = folder / "tiny-vision.gguf"
    if kind == "qwen2vl_merger":
        write_variant(model, _use_mrope, "qwen2vl", **options)
    elif kind == "idefics3":
        write_variant(model, _add_tile_tokens, **options)
    else:
        write_gguf(model, **options)
    return model, write_projector(folder / "mmproj-tiny-vision.gguf", kind)


def write_variant(path, change, architecture="llama", context=512):
    """The tiny llama's weights, with metadata that `change` has altered."""
    writer = gguf.GGUFWriter(path, architecture)
    tiny_models._describe_model(writer, architecture, context)
    tiny_models._describe_tokenizer(writer, tiny_models.CHATML)
    change(writer)
    return tiny_models._write(writer, tiny_models._weights("llama", np.random.default_rng(0)))[0]


def write_projector(path, kind="gemma3"):
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_type(gguf.GGUFType.MMPROJ)
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(kind)
    writer.add_vision_image_size(SIDE)
    writer.add_vision_preproc_image_size(2 * SIDE)
    writer.add_vision_patch_size(PATCH)
    writer.add_vision_projector_scale_factor(MERGE)
    writer.add_vision_embedding_length(EYE)
    writer.add_vision_feed_forward_length(HIDDEN)
    writer.add_vision_projection_dim(WIDTH)
    writer.add_vision_block_count(1)
    writer.add_vision_head_count(2)
    writer.add_vision_attention_layernorm_eps(1e-6)
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)

    shapes = {"v.patch_embd.weight": (EYE, 3, PATCH, PATCH), **_HEADS[kind]}
    for name, shape in _LINEAR.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    random = np.random.default_rng(0)
    weights = {name: random.normal(0, shape[-1] ** -0.5, shape) for name, shape in shapes.items()}
    weights |= {f"v.blk.0.{name}.weight": np.ones(EYE) for name in ("ln1", "ln2")}
    return tiny_models._write(writer, weights)[0]


def picture(seed, size=(SIDE, SIDE), kind="PNG"):
    """An image file of seeded patches of colour."""
    colours = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    return saved(Image.fromarray(colours).resize(size, Image.Resampling.NEAREST), kind)


def picture_part(seed=0):
    """A picture, as a part of a chat message."""
    url = f"data:image/png;base64,{base64.b64encode(picture(seed)).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def _add_tile_tokens(writer):
    renamed = {"ĠĠ": "ĊĊ", "Ġand": "<global-img>", "ing": "<fake_token_around_image>"}
    writer.add_token_list([renamed.get(token, token) for token in TOKENS])


def _use_mrope(writer):
    writer.add_rope_dimension_sections([4, 6, 6, 0])
