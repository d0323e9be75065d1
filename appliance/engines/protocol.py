"""What the daemon and a worker say to each other.

The daemon sends `Load` and hears `Loaded` or `Failed`. From then on it sends jobs:

    Generate   -> Accepted, Started, [Echoed], Sampled..., Finished
    Embed      -> Accepted..., Embedded
    Rerank     -> Accepted..., Ranked
    Tokenize   -> Tokenized
    Detokenize -> Detokenized

A remote model's server has the template, so there `RemoteGenerate` takes the place of `Generate`.
Each of its jobs comes inside a `Forward`.

    RemoteGenerate -> Started, Accepted, RemoteDelta..., Finished

A job that hears or speaks is followed by its sound or its text, in `Feed`s.

    Transcribe -> Accepted..., Heard..., Transcribed
    Speak      -> Accepted, Spoken..., Finished

A job with many texts reports `Accepted` again as its count grows.
An engine with a prompt cache also gets `CacheLimits` and `ClearCache`, unanswered, and `Close`.
`Failed` can end any job at any point, and answers any command that a worker does not take.
After `Cancel`, the daemon ignores what is still in flight.
The worker reports its `Workload` whenever that changes, and the daemon may answer with a `Pause`.
"""

from typing import Literal

from msgspec import Struct

from appliance.core.audio import AudioFormat, Hints, PcmFormat, Segment
from appliance.core.errors import Failure, RocklingError
from appliance.core.events import FinishReason, Token, Usage
from appliance.core.request import Infill, Request, ToolCall
from appliance.engines.model_info import Kind
from appliance.settings.model import Loading, Priority, Sampling

# In a prompt's text, control tokens count as such unless this noncharacter precedes them.
# Like a backslash, it makes the next character plain, and is itself written twice.
ESCAPE = "\ufdd0"
# Stands for the next of a prompt's images, with whatever tokens the model puts around one.
IMAGE = "\ufdd1"

TaskName = Literal["generate", "embed", "rerank", "transcribe", "speak"]
# What only some engines can do. A request that needs one goes to an engine that has it.
Ability = Literal["adapters", "batching", "echo", "grammar", "infill", "logit_bias", "logprobs"]


class Grammar(Struct, frozen=True):
    """Holds a reply to a form. The reply can end only where the form is complete."""

    # In llguidance's Lark dialect.
    lark: str
    # If set, the reply is free until it has written this, and the form starts right after it.
    trigger: str | None = None


class Adapter(Struct, frozen=True):
    path: str
    # Tells a replaced file from the one that an engine has already loaded.
    stamp: str
    scale: float


class Remote(Struct, frozen=True):
    """A model on another server, and what that said about it."""

    # Where its routes start, such as http://desktop:8080/v1.
    url: str
    model: str
    key: str
    kind: Kind = "chat"
    context: int | None = None
    dimensions: int | None = None
    sees_images: bool = False


class Load(Struct, frozen=True, tag=True):
    # The module whose `load` function turns this message into an `Engine`.
    engine_module: str
    path: str
    stamp: str
    # With `context` worked out.
    options: Loading
    # Memory for prompts that may come again.
    cache_bytes: int
    # Files that came with the model: a vision projector or encoder, a tokenizer.
    companions: tuple[str, ...] = ()
    task: TaskName = "generate"
    # The model's own values, for a runtime that fixes them as it loads.
    sampling: Sampling | None = None
    remote: Remote | None = None
    # Whether its state can be taken back to fewer tokens, for a runtime that does not say.
    rewinds: bool = True


class CacheLimits(Struct, frozen=True, tag=True):
    """What the owner lets the prompt cache do."""

    folder: str
    enabled: bool
    # In bytes, for all models together.
    quota: int
    daily: int
    # Added to the monotonic clock, it gives the cache's time: the wall clock's, but never set back.
    epoch: int = 0


class ClearCache(Struct, frozen=True, tag=True):
    """Drop every prompt that is in memory."""


class Close(Struct, frozen=True, tag=True):
    """Save the prompt cache, and answer `Closed`."""


class Closed(Struct, frozen=True, tag=True):
    """The worker may be killed. Ending frees memory on the NPU, so the daemon picks the moment."""


class Job(Struct, frozen=True, tag=True):
    job: int


class Generate(Job, frozen=True, kw_only=True):
    prompt: str | list[int] | Infill
    # How many of its characters come before the conversation, if that is known.
    preamble: int = 0
    images: list[bytes] = []
    max_pixels: int = 25_000_000
    grammar: Grammar | None = None
    # If set, a prompt that cannot fit keeps this many tokens of its start and loses the next ones.
    keep: int | None = None
    sampling: Sampling
    max_tokens: int
    logit_bias: dict[int, float] = {}
    ignore_eos: bool = False
    echo: bool = False
    logprobs: int | None = None
    adapter: Adapter | None = None
    priority: Priority = "normal"


class Embed(Job, frozen=True):
    # Plain text: control tokens in it are not taken as such.
    texts: list[str]
    truncate: bool
    dimensions: int | None
    priority: Priority = "normal"


class Rerank(Job, frozen=True):
    query: str
    documents: list[str]
    priority: Priority = "normal"


class Transcribe(Job, frozen=True):
    hints: Hints
    # None for a file.
    pcm: PcmFormat | None
    max_minutes: int
    priority: Priority = "normal"


class Speak(Job, frozen=True):
    speaker: str | None
    speed: float
    format: AudioFormat
    priority: Priority = "normal"


class Feed(Job, frozen=True):
    # Any part of a recording, or whole sentences in UTF-8, one on each line.
    data: bytes
    last: bool = False


class Tokenize(Job, frozen=True):
    text: str
    add_special: bool


class Detokenize(Job, frozen=True):
    tokens: list[int]


class RemoteGenerate(Job, frozen=True):
    # With one prompt and one choice.
    request: Request


Forwardable = RemoteGenerate | Embed | Rerank | Tokenize | Detokenize


class Forward(Job, frozen=True):
    work: Forwardable
    # The `Via` header, by which an appliance knows a request that has come back to it.
    via: str


class Cancel(Job, frozen=True):
    pass


class Pause(Struct, frozen=True, tag=True):
    """A paused worker takes commands and gives signs of life, but does not compute."""

    paused: bool


class Workload(Struct, frozen=True, tag=True):
    # All jobs, each with what is left of it in the measure of `priority.work_left`.
    jobs: dict[int, tuple[Priority, float]] = {}
    computing: bool = False


class Loaded(Struct, frozen=True, tag=True):
    has_cache: bool = False


class Accepted(Job, frozen=True):
    prompt_tokens: int
    # Lost to `Generate.keep`.
    dropped_tokens: int = 0


class Started(Job, frozen=True):
    cached_tokens: int


class Echoed(Job, frozen=True):
    text: str
    tokens: list[Token]


class Sampled(Job, frozen=True):
    token: Token


class RemoteDelta(Job, frozen=True):
    """A part of a reply that a server has already taken apart. Its calls come last, and whole."""

    reasoning: str = ""
    text: str = ""
    tokens: list[Token] = []
    calls: list[ToolCall] = []


class Finished(Job, frozen=True):
    reason: FinishReason
    # From an engine that learns them only at the end, and so has reported 0.
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    # The reply's form was complete, so the model wrote no end token.
    by_grammar: bool = False
    # A server's own counts, which are then the only ones.
    usage: Usage | None = None


class Embedded(Job, frozen=True):
    # Little-endian float32, of unit length.
    vectors: list[bytes]


class Ranked(Job, frozen=True):
    # From 0 to 1, in the documents' order.
    scores: list[float]


class Heard(Job, frozen=True):
    segment: Segment


class Transcribed(Job, frozen=True):
    language: str | None
    seconds: float


class Spoken(Job, frozen=True):
    audio: bytes
    # The voice's own, which `raw` audio has.
    rate: int


class Tokenized(Job, frozen=True):
    tokens: list[int]
    pieces: list[bytes]


class Detokenized(Job, frozen=True):
    text: str


class Failed(Job, frozen=True):
    failure: Failure

    @classmethod
    def of(cls, job: int, error: RocklingError) -> "Failed":
        return cls(job, Failure.of(error))


Work = Generate | Embed | Rerank
_ForCache = CacheLimits | ClearCache | Close
_ForSpeech = Transcribe | Speak | Feed
Command = Load | _ForCache | Work | _ForSpeech | Forward | Tokenize | Detokenize | Cancel | Pause
LastOutput = Finished | Embedded | Ranked | Transcribed | Tokenized | Detokenized | Failed
EngineOutput = Accepted | Started | Echoed | Sampled | RemoteDelta | Heard | Spoken | LastOutput
