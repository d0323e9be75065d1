"""A model's settings. The owner sees one flat list; each group goes to the part that needs it."""

from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from appliance.core.units import parse_duration
from appliance.settings.nodes import parse_nodes
from appliance.settings.typed import duration, stop_string, turns

DEFAULT_CONTEXT = 8192
MOST_STAND_INS = 8
BACKEND_NAME, NO_BACKEND = r"[a-z0-9][a-z0-9_-]{0,31}", "none"

# The releases whose struct layouts are known, oldest first.
RkllmVersion = Literal["1.2.1", "1.2.2", "1.2.3", "1.3.0", "1.3.1"]
Priority = Literal["low", "normal", "high"]
StopStrings = Annotated[tuple[Annotated[str, Meta(max_length=1000)], ...], Meta(max_length=64)]


class Loading(Struct, frozen=True):
    """A change reloads the model, once the replies under way have finished."""

    context: Annotated[
        int,
        Meta(
            ge=0,
            le=2**21,
            description="Tokens that one request may use, prompt and reply together. "
            f"0 is the lesser of {DEFAULT_CONTEXT} and the model's limit.",
        ),
    ] = 0
    threads: Annotated[
        int, Meta(ge=0, le=256, description="Threads that compute. 0 is one for each big core.")
    ] = 0
    batch_size: Annotated[
        int,
        Meta(
            ge=16,
            le=4096,
            description="The most prompt tokens in one prefill step. A slow machine takes fewer.",
        ),
    ] = 512
    parallel: Annotated[int, Meta(ge=1, le=16, description="Replies in one batch.")] = 4
    drafting: Annotated[
        bool,
        Meta(description="Speculative decoding: guess several tokens a step from earlier text."),
    ] = True
    mmap: Annotated[bool, Meta(description="Map the file instead of reading it in.")] = True
    mlock: Annotated[bool, Meta(description="Keep the weights from being paged out.")] = False
    kv_type: Annotated[
        Literal["f16", "q8_0", "q4_0"],
        Meta(description="Precision of the KV cache. Smaller types save memory and cost speed."),
    ] = "f16"
    # Without it, decoding a long chat is a third faster, but prefill takes half as long again, and
    # another app's idle prompt slows every reply. Home prompts are long and their replies short.
    flash_attention: Annotated[
        Literal["auto", "on", "off"], Meta(description="Flash attention; it reads prompts faster.")
    ] = "auto"
    gpu_layers: Annotated[
        int,
        Meta(ge=-1, le=1000, description="Layers on a GPU, in builds that have one. -1 is all."),
    ] = -1
    main_gpu: Annotated[int, Meta(ge=0, le=15, description="Which GPU comes first.")] = 0
    tensor_split: Annotated[
        tuple[Annotated[float, Meta(ge=0, le=1e6)], ...],
        Meta(
            max_length=16,
            description="Each GPU's share of the model, such as 3,1. "
            "With `nodes`: this machine's, then each node's.",
            extra={"takes": "a list of up to 16 numbers, none negative"},
        ),
    ] = ()
    nodes: Annotated[
        tuple[str, ...],
        Meta(
            max_length=15,
            description="Boards that run `rockling node` and hold a part of the model, "
            "each as HOST or HOST:PORT.",
        ),
    ] = ()
    numa: Annotated[
        Literal["off", "distribute", "isolate", "numactl"],
        Meta(description="How threads are placed on a machine with several memory nodes."),
    ] = "off"
    backend: Annotated[
        str,
        Meta(
            pattern=f"^{BACKEND_NAME}$",
            description="A ggml back end from `rockling engine list` that reads its GGUF file's "
            "prompts, such as rocket on the NPU.",
            extra={"takes": f"a back end's name, or {NO_BACKEND}"},
        ),
    ] = NO_BACKEND
    backend_memory_mb: Annotated[
        int,
        Meta(
            ge=0,
            le=2**20,
            description="The most that this back end may keep of the weights in a faster form, "
            "which takes 2 MB for a million parameters.",
        ),
    ] = 0
    rkllm_version: Annotated[
        Literal["auto", RkllmVersion],
        Meta(description="The RKLLM runtime for its NPU file. auto is the newest installed."),
    ] = "auto"
    iommu_domain: Annotated[
        int,
        Meta(
            ge=-1,
            le=15,
            description="The first IOMMU domain of its NPU file. -1 finds it free ones, and 0 is "
            "where other NPU programs are.",
        ),
    ] = -1
    precision: Annotated[
        Literal["float16", "int8", "int4"],
        Meta(description="How fastllm holds a safetensors checkpoint's weights."),
    ] = "int8"
    low_memory: Annotated[
        bool, Meta(description="Have fastllm leave an .flm file's embeddings on the disk.")
    ] = False
    device_map: Annotated[
        tuple[Annotated[str, Meta(pattern=r"^[a-z]{1,16}(:[0-9]{1,2})?(=[1-9][0-9]{0,2})?$")], ...],
        Meta(
            max_length=16,
            description="fastllm's devices, each with its share of layers, such as cuda:0=3,cpu=1.",
            extra={"takes": "a list of up to 16, each as DEVICE or DEVICE=SHARE"},
        ),
    ] = ()

    def __post_init__(self) -> None:
        parse_nodes(self.nodes)


class Sampling(Struct, frozen=True):
    """A request overrides each of these under the same name."""

    temperature: Annotated[
        float, Meta(ge=0, le=100, description="Randomness. 0 always takes the likeliest token.")
    ] = 0.8
    top_k: Annotated[
        int, Meta(ge=-1, le=2**24, description="Choose among this many tokens. 0 or -1 is all.")
    ] = 40
    top_p: Annotated[
        float, Meta(ge=0, le=1, description="Choose among tokens that add up to this probability.")
    ] = 0.95
    min_p: Annotated[
        float, Meta(ge=0, le=1, description="Drop tokens below this share of the likeliest one.")
    ] = 0.05
    typical_p: Annotated[
        float, Meta(ge=0, le=1, description="Locally typical sampling. 1 is off.")
    ] = 1.0
    repeat_penalty: Annotated[
        float, Meta(ge=0.01, le=10, description="Penalty on tokens in the window. 1 is off.")
    ] = 1.0
    repeat_last_n: Annotated[
        int,
        Meta(ge=-1, le=2**21, description="That window, prompt included. -1 is the whole context."),
    ] = 64
    frequency_penalty: Annotated[
        float, Meta(ge=-2, le=2, description="Penalty for each use of a token in the reply.")
    ] = 0.0
    presence_penalty: Annotated[
        float, Meta(ge=-2, le=2, description="Penalty on a token that the reply has used at all.")
    ] = 0.0
    mirostat: Annotated[
        int,
        Meta(ge=0, le=2, description="Mirostat version, in place of the four cut-offs. 0 is off."),
    ] = 0
    mirostat_tau: Annotated[
        float, Meta(ge=0, le=100, description="The surprise that Mirostat aims for.")
    ] = 5.0
    mirostat_eta: Annotated[float, Meta(ge=0, le=10, description="How fast Mirostat adjusts.")] = (
        0.1
    )
    seed: Annotated[
        int,
        Meta(
            ge=-(2**63), le=2**63 - 1, description="Makes sampling repeatable. -1 is a fresh seed."
        ),
    ] = -1


class Replying(Struct, frozen=True):
    """What goes into a prompt, and what comes out of a reply."""

    max_tokens: Annotated[
        int, Meta(ge=1, le=2**21, description="Bounds a reply whose request names no limit.")
    ] = 4096
    stop: Annotated[
        StopStrings,
        Meta(
            description="Strings that end a reply, beside the request's own.",
            extra={
                "split": stop_string,
                "takes": "a list of up to 64, each of up to 1000 characters",
            },
        ),
    ] = ()
    system: Annotated[str, Meta(description="System prompt for a chat that brings none.")] = ""
    messages: Annotated[
        tuple[Annotated[str, Meta(pattern="^(system|user|assistant): ")], ...],
        Meta(
            max_length=1000,
            description="Turns that open every chat, each on a line of its own, such as "
            "`user: Hello` and `assistant: Ahoy!`.",
            extra={
                "split": turns,
                "takes": "up to 1000 turns by system, user or assistant",
            },
        ),
    ] = ()
    adapter: Annotated[
        str, Meta(max_length=128, description="Its adapter for a request that names none.")
    ] = ""
    template: Annotated[
        str, Meta(max_length=200_000, description="Jinja chat template, in place of the file's.")
    ] = ""
    think: Annotated[
        bool, Meta(description="Let a reasoning model think first, unless the request says.")
    ] = False
    short_tools: Annotated[
        Literal["auto", "on", "off"],
        Meta(
            description="Show the model an app's tools in a short form, which is several times "
            "faster. auto does so for Home Assistant alone."
        ),
    ] = "auto"
    overflow: Annotated[
        Literal["refuse", "trim"],
        Meta(description="For a prompt that cannot fit: refuse it, or drop its oldest turns."),
    ] = "refuse"
    cut: Annotated[
        str,
        Meta(max_length=500, description="Regular expression whose matches are cut from replies."),
    ] = ""
    trim_prefix: Annotated[
        str, Meta(max_length=1000, description="Text removed from the start of a reply.")
    ] = ""
    trim_whitespace: Annotated[
        bool, Meta(description="Remove white space from both ends of a reply.")
    ] = False


class Residency(Struct, frozen=True):
    """Where a model runs, how soon, and how long it stays."""

    engine: Annotated[
        str, Meta(description="An engine from `rockling engine list`, or auto to try each in turn.")
    ] = "auto"
    keep_alive: Annotated[
        str,
        Meta(
            description="Idle time before unloading, unless the request says. -1 is forever.",
            extra={"read": duration, "takes": "seconds, a time such as 5m or 2 hours, or -1"},
        ),
    ] = "30m"
    pinned: Annotated[
        bool, Meta(description="Load at start and never unload, whatever apps ask for.")
    ] = False
    priority: Annotated[
        Priority,
        Meta(description="Whether its requests go before or after others, unless the key says."),
    ] = "normal"
    failover: Annotated[
        tuple[str, ...],
        Meta(
            max_length=MOST_STAND_INS,
            description="Models that answer, in this order, when this one cannot.",
        ),
    ] = ()

    def __post_init__(self) -> None:
        parse_duration(self.keep_alive)


class ModelSettings(Struct, frozen=True):
    loading: Loading
    sampling: Sampling
    replying: Replying
    residency: Residency

    @classmethod
    def of(cls, changed: Mapping[str, object]) -> "ModelSettings":
        return msgspec.convert(dict.fromkeys(cls.__struct_fields__, changed), cls)


GROUPS = (Loading, Sampling, Replying, Residency)


def names_in(*groups: type[Struct]) -> frozenset[str]:
    return frozenset(name for group in groups for name in group.__struct_fields__)
