"""What a worker calls to get this engine."""

import os
import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from appliance.board.soc import soc
from appliance.core.errors import RocklingError, UnavailableError, storage_error
from appliance.engines.prompt_cache.cache import PromptCache
from appliance.engines.protocol import Engine, Load
from appliance.engines.rkllm import runtimes
from appliance.engines.rkllm.engine import RkllmEngine
from appliance.engines.rkllm.job import JobContext
from appliance.engines.rkllm.log_capture import LogCapture
from appliance.engines.rkllm.model import RkllmModel, Setup
from appliance.engines.rkllm.npu_lock import NpuLock
from appliance.engines.rkllm.prompt_cache import RuntimeCache
from appliance.engines.rkllm.vision import IMAGE_TAGS, ImageTags, VisionEncoder
from appliance.engines.vocabulary import Vocabulary
from appliance.settings.model import Sampling

_DESCRIPTORS = 102_400  # Each buffer on the NPU takes one.
_SMALL_SOCS = ("rk3562", "rv1126b")
_ENCODER_CORES = {"rk3588": 0b111, "rk3576": 0b11}
_SMALLEST_VOCABULARY = 32_000


def load(command: Load) -> Engine:
    _prepare_process()
    # The runtime pins the thread that calls it to the big cores, so all calls share one.
    thread = ThreadPoolExecutor(1)
    try:
        return RkllmEngine(thread.submit(_start_runtime, command).result(), thread)
    except OSError as error:
        raise storage_error(error) from None


def _prepare_process() -> None:
    os.umask(0o077)  # Saved prompts are private.
    os.environ.pop("RKLLM_LOG_LEVEL", None)  # It can make the runtime print prompts.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_DESCRIPTORS, hard)), hard))


def _start_runtime(command: Load) -> JobContext:
    runtime = runtimes.choose(command.options.rkllm_version)
    assert runtime.version
    path, companions = Path(command.path), list(map(Path, command.companions))
    vocabulary = next((Vocabulary(it) for it in companions if it.name == "tokenizer.json"), None)
    npu, small = NpuLock(), soc() in _SMALL_SOCS
    setup = Setup(
        path=command.path,
        context=command.options.context,
        sampling=command.sampling or Sampling(),
        vocabulary_size=vocabulary.size if vocabulary else _SMALLEST_VOCABULARY,
        show_control_tokens=vocabulary is not None,
        image_tags=_image_tags(path, vocabulary),
        cpu_mask=0x0F if small else 0xF0,
        # Domain 0 is where image encoders and other programs' models live.
        first_domain=npu.claim_domains(path.stat().st_size, lowest=0 if small else 1),
    )
    log = LogCapture()
    with npu.turn():
        model = RkllmModel(runtime.path, runtime.version, setup, log)
        encoder = _encoder(companions)
    log.take()
    cache = PromptCache(0, path, (command.stamp, runtime.version, setup.context))
    return JobContext(npu, model, RuntimeCache(model, cache), setup.context, vocabulary, encoder)


def _encoder(companions: list[Path]) -> VisionEncoder | RocklingError:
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


def _image_tags(path: Path, vocabulary: Vocabulary | None) -> ImageTags:
    """By the tokens that the model has, and by its name, since families borrow vocabularies."""
    named = [tags for family, tags in IMAGE_TAGS.items() if family in path.name.lower()]
    others = [IMAGE_TAGS[family] for family in ("internvl", "minicpm", "qwen", "deepseek")]
    for tags in named + others:
        if vocabulary and all(vocabulary.find(tag) is not None for tag in tags if tag):
            return tags
    return named[0] if named else IMAGE_TAGS["qwen"]
