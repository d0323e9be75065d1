"""What the NPU's jobs share: a quick start on the main thread, then slow work beside it."""

from collections.abc import Callable
from dataclasses import dataclass

from appliance.engines.protocol import Accepted, Report
from appliance.engines.rkllm.model import Model
from appliance.engines.rkllm.recall import Recall
from appliance.engines.rkllm.sharing import Npu
from appliance.engines.rkllm.vision import Encoder
from appliance.engines.rkllm.vocabulary import Vocabulary
from appliance.errors import RocklingError, UnsupportedError

Tell = Callable[[Report], None]

# The runtime refuses a prompt that comes this close to the end of its context.
_RESERVED_TOKENS = 4


@dataclass(frozen=True)
class Parts:
    npu: Npu
    model: Model
    recall: Recall
    context: int
    vocabulary: Vocabulary | None
    # Or why images cannot be read.
    encoder: Encoder | RocklingError

    @property
    def window(self) -> int:
        return self.context - _RESERVED_TOKENS

    def require_vocabulary(self) -> Vocabulary:
        if self.vocabulary is None:
            raise UnsupportedError(
                "That needs the model's tokenizer, and its file came without one. Import it "
                "again: rockling import FILE --tokenizer DIR"
            )
        return self.vocabulary


class Task:
    """Creating one checks its order, so that what can be refused is refused at once."""

    accepted: Accepted
    # Once set, the task reports nothing more, and whatever it is running is aborted.
    over = False

    def perform(self, tell: Tell) -> None:
        raise NotImplementedError
