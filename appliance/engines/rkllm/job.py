"""What the NPU's jobs share: the model, a quick start on the main thread, slow work beside it."""

from collections.abc import Callable
from pathlib import Path

from appliance.board.soc import soc
from appliance.core.errors import UnsupportedError
from appliance.engines.priority import JobRank
from appliance.engines.prompt_cache.cache import PromptCache
from appliance.engines.protocol import Accepted, EngineOutput, Load
from appliance.engines.rkllm import runtimes
from appliance.engines.rkllm.log_capture import LogCapture
from appliance.engines.rkllm.model import InitParams, RkllmModel
from appliance.engines.rkllm.npu_lock import NpuLock
from appliance.engines.rkllm.prompt_cache import RuntimeCache
from appliance.engines.rkllm.states import States
from appliance.engines.rkllm.vision import image_tags_of, load_encoder
from appliance.engines.vocabulary import HfVocabulary
from appliance.settings.model import Sampling

Emit = Callable[[EngineOutput], None]

# The runtime refuses a prompt that comes this close to the end of its context.
_RESERVED_TOKENS = 4
_SMALL_SOCS = ("rk3562", "rv1126b")
_SMALLEST_VOCABULARY = 32_000


class JobContext:
    """The loaded model, and what goes with it."""

    def __init__(self, command: Load) -> None:
        runtime, context = runtimes.choose(command.options.rkllm_version), command.options.context
        assert runtime.version
        path, companions = Path(command.path), list(map(Path, command.companions))
        tokenizer = next((it for it in companions if it.name == "tokenizer.json"), None)
        self.vocabulary = HfVocabulary(tokenizer) if tokenizer else None
        self.window = context - _RESERVED_TOKENS
        self.npu, small = NpuLock(), soc() in _SMALL_SOCS
        setup = InitParams(
            path=command.path,
            context=context,
            sampling=command.sampling or Sampling(),
            vocabulary_size=self.vocabulary.size if self.vocabulary else _SMALLEST_VOCABULARY,
            show_control_tokens=self.vocabulary is not None,
            image_tags=image_tags_of(path, self.vocabulary),
            cpu_mask=0x0F if small else 0xF0,
            first_domain=self._domain(command.options.iommu_domain, path.stat().st_size, small),
        )
        log = LogCapture()
        with self.npu.turn():
            self.model = RkllmModel(runtime.path, runtime.version, setup, log)
            self.encoder = load_encoder(companions)  # Or why images cannot be read.
        log.take()
        cache = PromptCache(0, path, (command.stamp, runtime.version, context))
        can_save = command.rewinds or runtimes.saves_recurrent(runtime.version)
        states = States(cache, command.cache_bytes, can_save=can_save)
        self.runtime_cache = RuntimeCache(self.model, cache, states, rewinds=command.rewinds)

    def _domain(self, chosen: int, weights: int, small: bool) -> int:
        """Domain 0 is where image encoders and other programs' models live."""
        if chosen < 0:
            return self.npu.claim_domains(weights, lowest=0 if small else 1)
        self.npu.share_domains(weights, chosen)
        return chosen

    def require_vocabulary(self) -> HfVocabulary:
        if self.vocabulary is None:
            raise UnsupportedError(
                "That needs the model's tokenizer, and its file came without one. Import it "
                "again: rockling import FILE --tokenizer DIR"
            )
        return self.vocabulary


class NpuJob:
    """Creating one checks its command, so that what can be refused is refused at once."""

    accepted: Accepted
    rank: JobRank
    # Once set, the job reports nothing more, and whatever it is running is aborted.
    finished = False
    # Set while far shorter work wants the NPU. The job lets go of it where it can.
    should_yield = False
    # It has let go in the middle of a run, which has to be aborted.
    preempted = False
    # The earliest time for its next turn.
    rests_until = 0.0

    @property
    def stopping(self) -> bool:
        return self.finished or self.preempted

    def update_rank(self) -> None:
        """Bring `rank` up to date with what the runtime remembers. Only between turns."""

    def run_turn(self, emit: Emit) -> None:
        """Take one turn. The job gets more until it is `finished`."""
        raise NotImplementedError
