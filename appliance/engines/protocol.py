"""What the daemon and a worker say to each other, and what an engine has to offer.

The daemon sends `Load` and hears `Loaded` or `Failed`. From then on it sends jobs:

    Generate   -> Accepted, Started, [Echoed], Sampled..., Finished
    Tokenize   -> Tokenized
    Detokenize -> Detokenized

`Failed` can end any job at any point. After `Cancel`, the daemon ignores what is still in flight.
"""

from typing import Protocol

from msgspec import Struct

from appliance.errors import Failure
from appliance.events import FinishReason, Token
from appliance.settings.model import Loading, Sampling

# In a prompt's text, control tokens count as such unless this noncharacter precedes them.
# Like a backslash, it makes the next character plain, and is itself written twice.
ESCAPE = "\ufdd0"


class Adapter(Struct, frozen=True):
    path: str
    # Tells a replaced file from the one that an engine has already loaded.
    stamp: str
    scale: float


class Load(Struct, frozen=True, tag=True):
    # The module whose `load` function turns this message into an `Engine`.
    engine_module: str
    path: str
    stamp: str
    # With `context` worked out.
    options: Loading
    # Memory for prompts that may come again.
    cache_bytes: int


class Job(Struct, frozen=True, tag=True):
    job: int


class Generate(Job, frozen=True, kw_only=True):
    prompt: str | list[int]
    sampling: Sampling
    max_tokens: int
    logit_bias: dict[int, float] = {}
    ignore_eos: bool = False
    echo: bool = False
    logprobs: int | None = None
    adapter: Adapter | None = None


class Tokenize(Job, frozen=True):
    text: str
    add_special: bool


class Detokenize(Job, frozen=True):
    tokens: list[int]


class Cancel(Job, frozen=True):
    pass


class Loaded(Struct, frozen=True, tag=True):
    pass


class Accepted(Job, frozen=True):
    prompt_tokens: int


class Started(Job, frozen=True):
    cached_tokens: int


class Echoed(Job, frozen=True):
    text: str
    tokens: list[Token]


class Sampled(Job, frozen=True):
    token: Token


class Finished(Job, frozen=True):
    reason: FinishReason


class Tokenized(Job, frozen=True):
    tokens: list[int]
    pieces: list[bytes]


class Detokenized(Job, frozen=True):
    text: str


class Failed(Job, frozen=True):
    failure: Failure


Order = Load | Generate | Tokenize | Detokenize | Cancel
LastReport = Finished | Tokenized | Detokenized | Failed
Report = Accepted | Started | Echoed | Sampled | LastReport


class Engine(Protocol):
    """One loaded model, driven from one thread. Bad input raises a `RocklingError`."""

    @property
    def busy(self) -> bool: ...

    def tokenize(self, text: str, *, add_special: bool) -> list[int]: ...

    def detokenize(self, tokens: list[int]) -> str: ...

    def piece(self, token: int) -> bytes: ...

    def submit(self, order: Generate) -> Accepted: ...

    def cancel(self, job: int) -> None: ...

    def step(self) -> list[Report]:
        """Do a bounded amount of work on the submitted jobs."""
