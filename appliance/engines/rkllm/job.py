"""What the NPU's jobs share: a quick start on the main thread, then slow work beside it."""

from collections.abc import Callable
from dataclasses import dataclass

from appliance.core.errors import RocklingError, UnsupportedError
from appliance.engines.priority import JobRank
from appliance.engines.protocol import Accepted, EngineOutput
from appliance.engines.rkllm.model import RkllmModel
from appliance.engines.rkllm.npu_lock import NpuLock
from appliance.engines.rkllm.prompt_cache import RuntimeCache
from appliance.engines.rkllm.vision import VisionEncoder
from appliance.engines.vocabulary import Vocabulary

Emit = Callable[[EngineOutput], None]

# The runtime refuses a prompt that comes this close to the end of its context.
_RESERVED_TOKENS = 4


@dataclass(frozen=True)
class JobContext:
    npu: NpuLock
    model: RkllmModel
    runtime_cache: RuntimeCache
    context_length: int
    vocabulary: Vocabulary | None
    # Or why images cannot be read.
    encoder: VisionEncoder | RocklingError

    @property
    def window(self) -> int:
        return self.context_length - _RESERVED_TOKENS

    def require_vocabulary(self) -> Vocabulary:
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
    over = False
    # Set while far shorter work wants the NPU. The job lets go of it where it can.
    in_the_way = False
    # It has let go in the middle of a run, which has to be aborted.
    breaking_off = False
    # The earliest time for its next turn.
    rests_until = 0.0

    @property
    def stopping(self) -> bool:
        return self.over or self.breaking_off

    def weigh(self) -> None:
        """Bring `rank` up to date with what the runtime remembers. Only between turns."""

    def perform(self, emit: Emit) -> None:
        """Take one turn. The job gets more until it is `over`."""
        raise NotImplementedError
