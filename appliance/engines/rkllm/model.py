"""One model in Rockchip's runtime. Every call but `abort` needs the caller to have the NPU."""

import ctypes
import threading
import time
from collections.abc import Callable
from ctypes import byref, c_void_p
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from appliance.core.errors import NoMemoryError, RocklingError
from appliance.engines.protocol import Adapter
from appliance.engines.rkllm import abi, failures
from appliance.engines.rkllm.log_capture import LogCapture
from appliance.engines.rkllm.vision import ImageEmbeddings, ImageTags
from appliance.settings.model import Sampling

_SPARE_INPUT_BYTES = 512  # Zeros, for a build whose struct has grown.
_SLOWEST_PROMPT_TOKENS_PER_SECOND = 10
_PAUSE, _FREE_THE_BUFFER = 1, 2
_MOST_ADAPTERS = 8


@dataclass(frozen=True, kw_only=True)
class InitParams:
    path: str
    context: int
    sampling: Sampling
    vocabulary_size: int
    show_control_tokens: bool
    image_tags: ImageTags
    cpu_mask: int
    first_domain: int


@dataclass(eq=False)
class Run:
    """One call of `rkllm_run`: what goes in, and then what came of it."""

    prompt: list[int] | str
    # In tokens, roughly. It tells how long a silence to expect.
    length: int
    mode: abi.Mode = abi.Mode.GENERATE
    images: ImageEmbeddings | None = None
    sampling: Sampling | None = None
    limit: int = 0
    adapter: bytes | None = None
    save_to: Path | None = None
    # It is there to read and save its prompt, and stops at the first token.
    only_reads: bool = False
    # Hears a token's text, its id, and whether a character is whole with it.
    on_token: Callable[[bytes, int, bool], None] = lambda *_: None

    last_row: np.ndarray | None = None
    prompt_tokens_read: int | None = None
    cached: int = 0
    has_output: bool = False
    failed: bool = False
    aborted: float | None = None
    # Unless the KV cache is cleared, the next run would carry on from this one.
    paused: bool = False
    printed: str = ""
    # When the runtime should next be heard from.
    due: float = field(default_factory=time.monotonic)

    @property
    def refused(self) -> bool:
        """The runtime can return 0 from a run that it never began."""
        return not self.has_output and failures.has_error(self.printed)


class RkllmModel:
    def __init__(self, library: Path, version: str, setup: InitParams, log: LogCapture) -> None:
        self.version = version
        self.current: Run | None = None
        self._library = abi.open_library(library)
        self._layout = abi.LAYOUTS[version]
        self._setup = setup
        self._log = log
        self._handle = c_void_p()
        self._abort_guard = threading.Lock()
        self._runs = 0
        self._adapters: dict[Adapter, Any] = {}
        self._wraps_text = True
        # The runtime may keep pointers into these.
        self._on_result = abi.ResultCallback(self._on_output)
        self._callbacks = abi.Callback(result_callback=self._on_result)
        self._param = self._init_param()

        callback = byref(self._callbacks) if self._layout.per_run else self._on_result
        status = self._library.rkllm_init(byref(self._handle), byref(self._param), callback)
        printed = log.take()
        if status or not self._handle or failures.has_error(printed):
            raise failures.explain(printed, version, "load the model")

    def run(self, run: Run) -> None:
        """Returns when the runtime does, which is the only end that it always signals."""
        given, options = self._input(run), self._options(run)
        self._runs += 1
        run.due = time.monotonic() + run.length / _SLOWEST_PROMPT_TOKENS_PER_SECOND
        self.current = run
        status = self._library.rkllm_run(
            self._handle, byref(given), byref(options), c_void_p(self._runs)
        )
        with self._abort_guard:  # A late abort must not reach the next run.
            self.current = None
        run.failed |= status != 0
        run.printed = self._log.take()

    def abort(self) -> None:
        """From another thread. Repeat it: one that comes as a run begins may be lost."""
        with self._abort_guard:
            if run := self.current:
                run.aborted = run.aborted or time.monotonic()
                self._library.rkllm_abort(self._handle)

    def explain(self, run: Run, action: str) -> RocklingError:
        return failures.explain(run.printed, self.version, action)

    def clear(self) -> None:
        self._call("clear its KV cache", "rkllm_clear_kv_cache", 0, None, None)

    def disable_chat_template(self) -> None:
        if self._wraps_text:
            self._call("drop its chat template", "rkllm_set_chat_template", b"", b"", b"")
            self._wraps_text = False

    def load_adapter(self, adapter: Adapter) -> bytes:
        """Returns the name by which a run chooses it. There is no call to unload one."""
        if adapter not in self._adapters:
            if len(self._adapters) == _MOST_ADAPTERS:
                raise NoMemoryError(
                    f"The NPU cannot unload an adapter, and holds {_MOST_ADAPTERS} already, each "
                    "scale counting as one. Start afresh with: rockling stop MODEL"
                )
            name = f"adapter-{len(self._adapters)}".encode()
            described = abi.LoraAdapter(adapter.path.encode(), name, adapter.scale)
            self._call("load the adapter", "rkllm_load_lora", byref(described))
            self._adapters[adapter] = described
        return bytes(self._adapters[adapter].lora_adapter_name)

    def load_prompt(self, path: Path) -> None:
        self._call("load a saved prompt", "rkllm_load_prompt_cache", bytes(path))

    def _call(self, action: str, function: str, *arguments: object) -> None:
        status = self._library[function](self._handle, *arguments)
        printed = self._log.take()
        if status:
            raise failures.explain(printed, self.version, action)

    def _init_param(self) -> Any:
        setup, defaults = self._setup, self._library.rkllm_createDefaultParam
        defaults.restype = self._layout.Param
        param = defaults()
        param.model_path = setup.path.encode()
        param.max_context_len = param.max_new_tokens = setup.context
        param.skip_special_token = not setup.show_control_tokens
        param.is_async = False
        self._fill_sampling(param, setup.sampling)
        if self._layout.per_run:
            param.ignore_eos_token = False
        else:
            param.img_start, param.img_end, param.img_content = map(str.encode, setup.image_tags)
        param.extend_param = abi.ExtendParam(
            base_domain_id=setup.first_domain,
            embed_flash=1,
            enabled_cpus_num=setup.cpu_mask.bit_count(),
            enabled_cpus_mask=setup.cpu_mask,
            n_batch=1,
        )
        return param

    def _fill_sampling(self, target: Any, sampling: Sampling) -> Any:
        for name in abi.SAMPLING_FIELDS:
            setattr(target, name, getattr(sampling, name))
        everything = self._setup.vocabulary_size
        top_k = min(sampling.top_k, everything) if sampling.top_k > 0 else everything
        target.top_k = top_k if sampling.temperature else 1
        return target

    def _input(self, run: Run) -> Any:
        room = bytearray(ctypes.sizeof(self._layout.Input) + _SPARE_INPUT_BYTES)
        given = self._layout.Input.from_buffer(room)
        if isinstance(run.prompt, list):
            given.input_type = abi.InputType.TOKEN
            ids = (ctypes.c_int32 * len(run.prompt))(*run.prompt)
            given.token_input = abi.TokenInput(ids, len(ids))
            return given
        given.role = b"user"
        if run.images is None:
            given.input_type, given.prompt_input = abi.InputType.PROMPT, run.prompt.encode()
            return given
        given.input_type, media = abi.InputType.MULTIMODAL, given.multimodal_input
        media.prompt = run.prompt.encode()
        if self._layout.per_run:
            media, tags = media.image, map(str.encode, self._setup.image_tags)
            media.image_start, media.image_end, media.image_content = tags
        media.image_embed = run.images.embeddings.ctypes.data_as(abi.Floats)
        media.n_image, media.n_image_tokens = run.images.embeddings.shape[:2]
        media.image_width, media.image_height = run.images.size
        return given

    def _options(self, run: Run) -> Any:
        # Without history, the runtime compares each whole prompt with the one that it holds.
        options = self._layout.InferParam(mode=run.mode, keep_history=0)
        if run.adapter:
            options.lora_params = ctypes.pointer(abi.LoraParam(run.adapter))
        if run.save_to:
            saving = abi.PromptCacheParam(1, bytes(run.save_to))
            options.prompt_cache_params = ctypes.pointer(saving)
        if run.sampling and self._layout.per_run:
            sampling = self._fill_sampling(abi.SamplingParam(), run.sampling)
            options.sampling_params, options.max_new_tokens = ctypes.pointer(sampling), run.limit
        if run.only_reads and self._layout.per_run:
            options.max_new_tokens = 1
        return options

    def _on_output(self, pointer: Any, run_number: int | None, state: int) -> int:
        run = self.current
        if run is None or run_number not in (None, self._runs):  # A straggler from an earlier run.
            return 0
        run.failed |= state == abi.State.ERROR
        if not pointer or state == abi.State.ERROR:
            return 0
        result, run.due = pointer.contents, time.monotonic()
        if run.mode != abi.Mode.GENERATE:
            if state == abi.State.NORMAL and (row := _last_row(result, run.mode)) is not None:
                run.last_row = row
                return _FREE_THE_BUFFER if self._layout.per_run else 0
        elif state == abi.State.FINISH:
            run.prompt_tokens_read = max(0, result.perf.prefill_tokens)
        else:
            run.has_output = True
            run.on_token(result.text or b"", result.token_id, state == abi.State.NORMAL)
            run.paused = run.only_reads and not self._layout.per_run
        return _PAUSE if run.paused and state != abi.State.FINISH else 0


def _last_row(result: Any, mode: abi.Mode) -> np.ndarray | None:
    """A copy, since the runtime's pointers last only as long as the callback."""
    layer, logits = result.last_hidden_layer, result.logits
    if mode == abi.Mode.GET_LOGITS:
        values, shape = logits.logits, (logits.num_tokens, logits.vocab_size)
    else:
        values, shape = layer.hidden_states, (layer.num_tokens, layer.embd_size)
    return np.array(np.ctypeslib.as_array(values, shape)[-1]) if values and min(shape) > 0 else None
