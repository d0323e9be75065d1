"""The structs of Rockchip's C interface, in the three layouts that its releases have had."""

import ctypes
from ctypes import (
    POINTER,
    c_bool,
    c_char_p,
    c_float,
    c_int8,
    c_int32,
    c_size_t,
    c_uint8,
    c_uint32,
    c_void_p,
)
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

from appliance.core.errors import UnavailableError

Struct = type[ctypes.Structure]


class State(IntEnum):
    NORMAL = 0
    WAITING = 1  # For the rest of a UTF-8 character.
    FINISH = 2
    ERROR = 3


class InputType(IntEnum):
    PROMPT = 0
    TOKEN = 1
    MULTIMODAL = 3


class Mode(IntEnum):
    GENERATE = 0
    GET_LAST_HIDDEN_LAYER = 1
    GET_LOGITS = 2


def open_library(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise UnavailableError(
            f"Cannot load {path.name}: {error}. It needs glibc 2.29 or later, and the packages "
            "libgomp1 and libstdc++6."
        ) from None


def struct(name: str, /, **fields: Any) -> Struct:
    """Members whose names start with an underscore lend their own members to the struct."""
    anonymous = [field for field in fields if field.startswith("_")]
    members = {"_anonymous_": anonymous, "_fields_": list(fields.items())}
    return type(name, (ctypes.Structure,), members)


def _union(**fields: Any) -> type[ctypes.Union]:
    return type("union", (ctypes.Union,), {"_fields_": list(fields.items())})


Floats = POINTER(c_float)

_SAMPLING_AFTER_TOP_K = {
    "top_p": c_float,
    "temperature": c_float,
    "repeat_penalty": c_float,
    "frequency_penalty": c_float,
    "presence_penalty": c_float,
    "mirostat": c_int32,
    "mirostat_tau": c_float,
    "mirostat_eta": c_float,
}
SAMPLING_FIELDS = ("top_k", *_SAMPLING_AFTER_TOP_K)

SamplingParam = struct("RKLLMSamplingParam", top_k=c_int32, **_SAMPLING_AFTER_TOP_K)
ExtendParam = struct(
    "RKLLMExtendParam",
    base_domain_id=c_int32,
    embed_flash=c_int8,
    enabled_cpus_num=c_int8,
    enabled_cpus_mask=c_uint32,
    n_batch=c_uint8,
    use_cross_attn=c_int8,
    reserved=c_uint8 * 104,
)
LoraAdapter = struct(
    "RKLLMLoraAdapter", lora_adapter_path=c_char_p, lora_adapter_name=c_char_p, scale=c_float
)
LoraParam = struct("RKLLMLoraParam", lora_adapter_name=c_char_p)
PromptCacheParam = struct(
    "RKLLMPromptCacheParam", save_prompt_cache=c_int32, prompt_cache_path=c_char_p
)
EmbedInput = struct("RKLLMEmbedInput", embed=Floats, n_tokens=c_size_t)
TokenInput = struct("RKLLMTokenInput", input_ids=POINTER(c_int32), n_tokens=c_size_t)
HiddenLayer = struct(
    "RKLLMResultLastHiddenLayer", hidden_states=Floats, embd_size=c_int32, num_tokens=c_int32
)
Logits = struct("RKLLMResultLogits", logits=Floats, vocab_size=c_int32, num_tokens=c_int32)
PerfStat = struct(
    "RKLLMPerfStat",
    prefill_time_ms=c_float,
    prefill_tokens=c_int32,
    generate_time_ms=c_float,
    generate_tokens=c_int32,
    memory_usage_mb=c_float,
)
Result = struct(
    "RKLLMResult",
    text=c_char_p,
    token_id=c_int32,
    last_hidden_layer=HiddenLayer,
    logits=Logits,
    perf=PerfStat,
)
ResultCallback = ctypes.CFUNCTYPE(c_int32, POINTER(Result), c_void_p, c_int32)
Callback = struct(
    "RKLLMCallback",
    result_callback=ResultCallback,
    result_userdata=c_void_p,
    tokenizer_callback=c_void_p,
    tokenizer_userdata=c_void_p,
    embed_callback=c_void_p,
    embed_userdata=c_void_p,
)


@dataclass(frozen=True)
class AbiLayout:
    Param: Struct
    Input: Struct
    InferParam: Struct
    # From 1.3, each run brings its sampling, token limit and image tags. Before, init fixes them.
    per_run: bool


def _param(**middle: Any) -> Struct:
    return struct(
        "RKLLMParam",
        model_path=c_char_p,
        max_context_len=c_int32,
        max_new_tokens=c_int32,
        top_k=c_int32,
        n_keep=c_int32,
        **_SAMPLING_AFTER_TOP_K,
        skip_special_token=c_bool,
        **middle,
        extend_param=ExtendParam,
    )


def _input(**media: Any) -> Struct:
    content = _union(
        prompt_input=c_char_p,
        embed_input=EmbedInput,
        token_input=TokenInput,
        multimodal_input=struct("RKLLMMultiModalInput", prompt=c_char_p, **media),
    )
    return struct(
        "RKLLMInput", role=c_char_p, enable_thinking=c_bool, input_type=c_int32, _content=content
    )


def _infer_param(**rest: Any) -> Struct:
    return struct(
        "RKLLMInferParam",
        mode=c_int32,
        lora_params=POINTER(LoraParam),
        prompt_cache_params=POINTER(PromptCacheParam),
        **rest,
    )


def _tags(medium: str) -> dict[str, Any]:
    return {f"{medium}_{part}": c_char_p for part in ("start", "end", "content")}


_IMAGES = {"image_embed": Floats, "n_image_tokens": c_size_t, "n_image": c_size_t}
_IMAGE_SIZE = {"image_width": c_size_t, "image_height": c_size_t}
_Image = struct("image", **_IMAGES, **_tags("image"), **_IMAGE_SIZE)
_Video = struct(
    "video",
    video_embed=Floats,
    n_frame_tokens=c_size_t,
    n_frame_per_video=c_size_t,
    n_video=c_size_t,
    **_tags("video"),
    frame_width=c_size_t,
    frame_height=c_size_t,
)
_Audio = struct(
    "audio", audio_embed=Floats, n_audio_tokens=c_size_t, n_audio=c_size_t, **_tags("audio")
)


def _layout_1_3(**media: Struct) -> AbiLayout:
    return AbiLayout(
        _param(ignore_eos_token=c_bool, is_async=c_bool),
        _input(image=_Image, video=_Video, **media),
        _infer_param(
            sampling_params=POINTER(SamplingParam), keep_history=c_int32, max_new_tokens=c_int32
        ),
        per_run=True,
    )


_LAYOUT_1_2 = AbiLayout(
    _param(is_async=c_bool, **_tags("img")),
    _input(**_IMAGES, **_IMAGE_SIZE),
    _infer_param(keep_history=c_int32),
    per_run=False,
)
LAYOUTS = {
    **dict.fromkeys(("1.2.1", "1.2.2", "1.2.3"), _LAYOUT_1_2),
    "1.3.0": _layout_1_3(),
    "1.3.1": _layout_1_3(audio=_Audio),
}
