"""From what the runtime printed to a sentence with a remedy."""

import re

from appliance.core.errors import BadModelError, NoMemoryError, RocklingError, UnavailableError
from appliance.engines.rkllm import runtimes


class ContextLimitError(RocklingError):
    """The context is above the file's limit, which only the runtime can read. `param` has it."""

    status, code = 422, "context_above_limit"


_ERROR_LINE = re.compile(r"^.*(?:\bE rkllm|load model file error).*", re.IGNORECASE | re.MULTILINE)
_CONTEXT_LIMIT = re.compile(
    r"must be less than.*max_context_limit\[([1-9]\d{0,6})\]", re.IGNORECASE
)
_NEEDED_RUNTIME = re.compile(
    r"(?:toolkit version:|update rkllm-runtime to)\D{0,12}(\d{1,4}\.\d{1,4}\.\d{1,4})",
    re.IGNORECASE,
)
_OLD_DRIVER = r"driver version is too low|driver version: 0\.(?:[0-8]\.|9\.[0-6]\b)"
_NO_NPU_MEMORY = "failed to malloc npu memory"
_LESS_MEMORY = (
    "Unload another model, use a smaller one, or lower its context: rockling set MODEL context=N"
)

# The first row whose patterns all occur gives the cause.
_CAUSES: list[tuple[tuple[str, ...], type[RocklingError], str]] = [
    (
        ("failed to open rknpu module|get device properties failed",),
        UnavailableError,
        "The NPU cannot be opened: the kernel lacks Rockchip's rknpu driver, or this user has no "
        "access to the device. Boot a vendor kernel, and put the user in the groups render and "
        "video; `rockling doctor` says which is missing.",
    ),
    (
        ("platform error, must be either",),
        UnavailableError,
        "The RKLLM runtime does not support this board's chip. Pull a GGUF build instead.",
    ),
    (
        ("target_platform does not match",),
        BadModelError,
        "The file was built for another Rockchip chip. Pull a build for the one that "
        "`rockling status` names.",
    ),
    (
        ("invalid rknn llm model magic|model version is too old",),
        BadModelError,
        "The file was made by a toolkit too old for RKLLM {version}. Pull a build made with "
        "toolkit 1.2 or later.",
    ),
    (
        ("runtime version is lower than|unsupported rope type|unsupported model architecture",),
        BadModelError,
        "The file needs a newer runtime than RKLLM {version}. {newer}",
    ),
    (
        (_NO_NPU_MEMORY, r"errno: 12\b"),
        NoMemoryError,
        f"The board ran out of memory for the NPU. {_LESS_MEMORY}",
    ),
    (
        (_NO_NPU_MEMORY, _OLD_DRIVER),
        UnavailableError,
        "The NPU driver is too old to allocate this model's memory. Update the kernel to one with "
        "rknpu 0.9.8.",
    ),
    (
        (_NO_NPU_MEMORY, r"errno: 14\b"),
        NoMemoryError,
        "An IOMMU domain of the NPU is full. Stop other programs that use the NPU, or lower the "
        "model's context: rockling set MODEL context=N",
    ),
    (
        (r"errno: 24\b",),
        UnavailableError,
        "The NPU ran out of file descriptors. Start Rockling with LimitNOFILE=102400.",
    ),
    (
        (f"{_NO_NPU_MEMORY}|failed to allocate (buffer for kv cache|compute buffers)",),
        NoMemoryError,
        f"The model and its context do not fit in memory. {_LESS_MEMORY}",
    ),
    (
        ("failed to open '|invalid rkllm model|invalid magic characters|failed to read",),
        BadModelError,
        "The file is truncated or damaged. Remove the model, and pull or import it again.",
    ),
    (
        ("enabled cpus mask|number of enabled cpus",),
        UnavailableError,
        "The runtime refused the CPU cores that it was given. Check that all cores are online, "
        "and that `rockling status` names the board's chip.",
    ),
]


def has_error(printed: str) -> bool:
    return bool(_ERROR_LINE.search(printed))


def explain(printed: str, version: str, action: str) -> RocklingError:
    """`action` completes "could not", for a cause that is not known."""
    if limit := _CONTEXT_LIMIT.search(printed):
        return ContextLimitError(
            f"The file was converted for {limit[1]} tokens at most. Lower the setting: "
            f"rockling set MODEL context={limit[1]}",
            param=limit[1],
        )
    needed = max([*_NEEDED_RUNTIME.findall(printed), version], key=runtimes.release)
    is_behind = runtimes.release(needed) > runtimes.release(version)
    newer = _newer_than(version, needed if is_behind else runtimes.VERSIONS[-1])
    for patterns, kind, sentence in _CAUSES:
        if all(re.search(pattern, printed, re.IGNORECASE) for pattern in patterns):
            return kind(sentence.format(version=version, newer=newer))
    if is_behind:  # Often all that it says is "load model file error".
        return BadModelError(f"Toolkit {needed} made the file, and RKLLM is {version}. {newer}")
    line = _ERROR_LINE.search(printed)
    said = f"said {line[0].strip()[:200]!r}" if line else "gave no reason"
    return UnavailableError(
        f"RKLLM {version} could not {action}, and {said}. Run `rockling doctor`, or try another "
        "build of the model or another `rkllm_version`."
    )


def _newer_than(version: str, wanted: str) -> str:
    if wanted == version:
        return "Rockling knows none yet: upgrade it, or pull another build."
    return runtimes.way_to(wanted)
