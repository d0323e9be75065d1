"""What a model can be asked to do. Each list allows, so a new kind of model does nothing yet."""

from dataclasses import dataclass

from appliance.engines import protocol
from appliance.engines.model_info import Kind
from appliance.settings.model import Loading, Replying, Sampling, names_in


@dataclass(frozen=True, kw_only=True)
class Task:
    name: protocol.TaskName
    # The kinds of model that do it, and the jobs that their workers take.
    kinds: tuple[Kind, ...]
    jobs: tuple[type[protocol.Job], ...]
    # Those that mean something for it. `Residency` applies to every model.
    settings: frozenset[str]
    route: str
    # What Ollama's listings call it, if anything.
    capability: str | None
    # Complete "it only ..." and "a model for ...".
    verb: str
    noun: str


_ENCODER_SETTINGS = names_in(Loading) - {"drafting", "backend_memory_mb"}

GENERATE = Task(
    name="generate",
    kinds=("chat", "completion"),
    jobs=(protocol.Generate, protocol.RemoteGenerate, protocol.Tokenize, protocol.Detokenize),
    settings=names_in(Loading, Sampling, Replying),
    route="/v1/chat/completions",
    capability="completion",
    verb="writes text",
    noun="chat",
)
EMBED = Task(
    name="embed",
    kinds=("embedding",),
    jobs=(protocol.Embed, protocol.Tokenize, protocol.Detokenize),
    settings=_ENCODER_SETTINGS,
    route="/v1/embeddings",
    capability="embedding",
    verb="makes embeddings",
    noun="embedding",
)
RERANK = Task(
    name="rerank",
    kinds=("reranking",),
    jobs=(protocol.Rerank, protocol.Tokenize, protocol.Detokenize),
    settings=_ENCODER_SETTINGS,
    route="/v1/rerank",
    capability=None,
    verb="reranks",
    noun="reranking",
)
TRANSCRIBE = Task(
    name="transcribe",
    kinds=("transcription",),
    jobs=(protocol.Transcribe,),
    settings=frozenset({"threads"}),
    route="/v1/audio/transcriptions",
    capability=None,
    verb="turns speech into text",
    noun="transcription",
)
SPEAK = Task(
    name="speak",
    kinds=("speech",),
    jobs=(protocol.Speak,),
    settings=frozenset({"threads"}),
    route="/v1/audio/speech",
    capability=None,
    verb="speaks",
    noun="speech",
)
TASKS = {task.name: task for task in (GENERATE, EMBED, RERANK, TRANSCRIBE, SPEAK)}
AUDIO_TASKS = (TRANSCRIBE, SPEAK)


def task_of(kind: str | None) -> Task | None:
    return next((task for task in TASKS.values() if kind in task.kinds), None)


def role_of(kind: str | None) -> Kind:
    """Each role has one active model. All that work on text share that of the chat model."""
    return next((task.kinds[0] for task in AUDIO_TASKS if kind in task.kinds), "chat")
