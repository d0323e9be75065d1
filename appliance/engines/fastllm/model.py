"""A model inside fastllm: loading it, saving it, and the replies that it writes by itself."""

import ctypes
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from appliance.core.errors import BadModelError
from appliance.core.units import MB
from appliance.engines.fastllm import flm, native, saved
from appliance.engines.fastllm.checkpoint import Checkpoint, Lora
from appliance.engines.fastllm.native import ints
from appliance.engines.fastllm.spec import token_budget
from appliance.engines.protocol import Adapter, Generate, Load

_DATA_TYPES = {"float16": 7, "int8": 3, "int4": 9}
_SMALLEST_GROUP = 16
# The newer scheduler warms up on a whole chunk of prompt.
_WARM_UP_TOKENS = 16
# Its schedulers round each job up, hold back a fifth, and end a reply without a word when full.
_SPARE_TOKENS_PER_JOB = 512
_SPARE_DISK = 256 * MB
_GREEDY_BELOW = 1e-6


class FastllmModel:
    def __init__(self, command: Load, ends: frozenset[int]) -> None:
        self._library = library = native.start(command.options)
        self._command = command
        self._path = Path(command.path)
        is_flm = self._path.suffix.lower() == ".flm"
        self._checkpoint = None if is_flm else Checkpoint(self._path.parent)
        self.shape = (self._checkpoint or flm.read(self._path)).shape
        self._ends = sorted(end for end in ends if 0 <= end < self.shape.vocab_size)
        if not self._ends:
            raise BadModelError(
                "No file beside the model names its end token. Import it again, with --tokenizer "
                "DIR naming a folder that has its tokenizer_config.json."
            )
        self.adapter: Adapter | None = None
        self.logits: NDArray[np.float32] = np.zeros(self.shape.vocab_size, np.float32)
        spare = _SPARE_TOKENS_PER_JOB * command.options.parallel
        library.set_max_tokens((token_budget(command.options) + spare) * 5 // 4)
        self._id = self._load_plain()
        self.window: int = library.get_max_input_len_llm_model(self._id)

    def adapt(self, adapter: Adapter | None) -> None:
        """An adapter is merged into the weights, so a change of adapter loads them again."""
        with TemporaryDirectory() as folder:
            if adapter:  # A bad one is refused while the model is still there.
                assert self._checkpoint
                lora = Lora(Path(adapter.path))
                self._checkpoint.lay_out_adapter(lora, adapter.scale, Path(folder))
            self._library.release_memory(self._id)
            try:
                self._id = self._load_checkpoint(folder) if adapter else self._load_plain()
            except BadModelError as error:
                print(error.message, file=sys.stderr, flush=True)
                os._exit(1)
        self.adapter = adapter

    def launch(self, command: Generate, tokens: list[int], limit: int) -> int:
        """The reply's handle. `tokens` may not be empty, and a `limit` of 0 would mean none."""
        assert tokens and limit
        sampling, size = command.sampling, self.shape.vocab_size
        greedy = sampling.temperature < _GREEDY_BELOW
        handle: int = self._library.launch_response_llm_model(
            *(self._id, len(tokens), ints(tokens), limit, limit if command.ignore_eos else 0),
            *(not greedy, sampling.top_p, sampling.top_k if 0 < sampling.top_k < size else size),
            *(1 if greedy else sampling.temperature, sampling.repeat_penalty),
            *(command.logprobs is not None, len(self._ends), ints(self._ends)),
        )
        return handle

    def can_fetch(self, handle: int) -> bool:
        """Fetching before then would spin."""
        return bool(self._library.can_fetch_response_llm_model(self._id, handle))

    def fetch(self, handle: int, *, with_logits: bool) -> int | None:
        """None at the reply's end, from when on the handle may be another reply's."""
        if with_logits:
            buffer = self.logits.ctypes.data_as(ctypes.POINTER(ctypes.c_float))
            token: int = self._library.fetch_response_logits_llm_model(self._id, handle, buffer)
        else:
            token = self._library.fetch_response_llm_model(self._id, handle)
        return token if token >= 0 else None

    def cached_tokens(self, handle: int) -> int:
        cached = ctypes.c_int()
        self._library.get_response_statistics_llm_model(self._id, handle, cached, None, None)
        return cached.value

    def abort(self, handle: int) -> None:
        self._library.abort_response_llm_model(self._id, handle)

    def _load_plain(self) -> int:
        if not self._checkpoint:
            return self._load_flm(self._path)
        if not saved.is_possible(self.shape.model_type, self._command.options.precision):
            return self._load_checkpoint(adapter_folder="")
        copy = saved.path(self._command)
        with suppress(BadModelError):  # It is absent or damaged.
            return self._load_flm(copy)
        model = self._load_checkpoint(adapter_folder="")
        try:
            self._save(model, copy)
        except OSError as error:
            print(f"The model is not saved as .flm: {error.strerror}", file=sys.stderr, flush=True)
        return model

    def _load_flm(self, path: Path) -> int:
        # Embeddings that stay on disk cannot also serve as the output layer.
        can_spare = flm.read(path).has_output_layer
        self._library.set_cpu_low_mem(self._command.options.low_memory and can_spare)
        return self._warmed(self._library.create_llm_model(bytes(path)))

    def _load_checkpoint(self, adapter_folder: str) -> int:
        assert self._checkpoint
        precision, group = self._command.options.precision, self.shape.int4_group
        if precision == "int4" and group < _SMALLEST_GROUP:
            raise BadModelError(
                "The model's widths do not divide into int4 groups. "
                "Use: rockling set MODEL precision=int8"
            )
        self._library.set_cpu_low_mem(False)
        with TemporaryDirectory() as folder:
            self._checkpoint.lay_out(Path(folder), self._ends[0])
            model = self._library.create_llm_model_fromhf(
                *(os.fsencode(folder), _DATA_TYPES[precision], group, True),
                *(os.fsencode(adapter_folder), False, 0, group, b""),
            )
        return self._warmed(model)

    def _warmed(self, model: int) -> int:
        """Warming up is what makes an output layer from tied embeddings."""
        library, options = self._library, self._command.options
        library.set_max_batch_llm_model(model, options.parallel)
        library.set_chunked_prefill_size_llm_model(model, _WARM_UP_TOKENS)
        if complaint := library.warmup_llm_model(model):
            raise BadModelError(
                f"fastllm cannot run the model ({complaint.decode(errors='replace')[:300]}). "
                "Use a GGUF build of it instead."
            )
        library.set_chunked_prefill_size_llm_model(model, options.batch_size)
        return model

    def _save(self, model: int, target: Path) -> None:
        assert self._checkpoint
        saved.forget([self._path])
        # A full disk would end the process. As float32, embeddings take twice what they did.
        weights = sum(shard.stat().st_size for shard in self._checkpoint.shards)
        most = weights + 8 * self.shape.vocab_size * self.shape.hidden_size
        if shutil.disk_usage(self._path.parent).free < most + _SPARE_DISK:
            raise OSError(0, "the disk has too little room")
        target.parent.mkdir()
        unfinished = target.with_suffix(".part")
        with unfinished.open("wb") as file:
            self._library.save_llm_model(model, bytes(unfinished))
            os.fsync(file.fileno())
        unfinished.replace(target)
