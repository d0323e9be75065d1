"""The process that holds one loaded model, whichever engine runs it."""

import gc
import importlib
import time

from msgspec import Raw, Struct, ValidationError
from msgspec.json import Decoder, decode

from appliance.core.channel import Channel
from appliance.core.errors import RocklingError, UnsupportedError
from appliance.engines import protocol
from appliance.engines.protocol import Command, Embed, Engine, EngineOutput, Generate, Rerank
from appliance.engines.tasks import TASKS, Task

# Each delivery wakes the daemon and a client, which take a core from the inference threads.
# Twenty a second read as a steady stream.
SLICE_SECONDS = 0.05
_PAUSED_SLICE_SECONDS = 0.25
# A tool's result or an app's next request often comes sooner than this.
_SECONDS_BEFORE_SETTLING = 1


class Outbox:
    """Gathers tokens into time slices. A reply's first token and all other news leave at once."""

    def __init__(self, channel: Channel[Raw]) -> None:
        self._channel = channel
        self._outputs: list[EngineOutput | protocol.Workload] = []
        self._workload = protocol.Workload()
        self._awaiting_first_token: set[int] = set()
        self._due = 0.0

    def add(self, output: EngineOutput) -> None:
        self._outputs.append(output)
        if not isinstance(output, protocol.Sampled) or output.job in self._awaiting_first_token:
            self.forget(output.job)
        if isinstance(output, protocol.Started):
            self._awaiting_first_token.add(output.job)

    def forget(self, job: int) -> None:
        self._awaiting_first_token.discard(job)
        self._due = 0.0

    def report_closed(self) -> None:
        self._channel.send([protocol.Closed()])

    def deliver_if_due(self, engine: Engine, *, paused: bool) -> None:
        """Even an empty slice is sent: it tells the daemon that the engine is not stuck."""
        if (now := time.monotonic()) >= self._due:
            jobs = {job: (rank.priority, rank.work) for job, rank in engine.ranks.items()}
            computing = engine.computing if isinstance(engine, protocol.SelfDriven) else not paused
            if (workload := protocol.Workload(jobs, computing)) != self._workload:
                self._workload = workload
                self._outputs.append(workload)
            self._channel.send(self._outputs)
            self._outputs = []
            self._due = now + SLICE_SECONDS


class _AnyCommand(Struct):
    type: str = "nameless"
    job: int = 0


_COMMANDS: Decoder[Command] = Decoder(Command)


def receive(channel: Channel[Raw]) -> Command | None:
    """None for one that this version does not know, which has then been refused."""
    message = channel.receive()
    try:
        return _COMMANDS.decode(message)
    except ValidationError:
        unknown = decode(message, type=_AnyCommand)
        channel.send([refusal(unknown.job, unknown.type)])
        return None


def refusal(job: int, command: str) -> protocol.Failed:
    error = UnsupportedError(
        f"This model's worker does not take the command {command}. If Rockling has just been "
        "upgraded, restart it."
    )
    return protocol.Failed.of(job, error)


def obey(engine: Engine, task: Task, command: Command, outbox: Outbox) -> None:
    job = command.job if isinstance(command, protocol.Job) else 0
    try:
        match command:
            case protocol.Cancel():
                engine.cancel(job)
                outbox.forget(job)
            case Generate() | Embed() | Rerank() if isinstance(command, task.jobs):
                outbox.add(engine.submit(command))
            case protocol.Transcribe() | protocol.Speak() if isinstance(command, task.jobs):
                assert isinstance(engine, protocol.Streaming)
                outbox.add(engine.open(command))
            case protocol.Feed() if isinstance(engine, protocol.Streaming):
                engine.feed(command)
                outbox.forget(job)  # So that others pause before its next step, not after it.
            case protocol.Tokenize(_, text, add_special) if protocol.Tokenize in task.jobs:
                tokens = engine.tokenize(text, add_special=add_special)
                pieces = [engine.piece(token) for token in tokens]
                outbox.add(protocol.Tokenized(job, tokens, pieces))
            case protocol.Detokenize(_, tokens) if protocol.Detokenize in task.jobs:
                outbox.add(protocol.Detokenized(job, engine.detokenize(tokens)))
            case protocol.CacheLimits() if isinstance(engine, protocol.HasPromptCache):
                engine.allow(command)
            case protocol.ClearCache() if isinstance(engine, protocol.HasPromptCache):
                engine.forget()
            case protocol.Close() if isinstance(engine, protocol.HasPromptCache):
                engine.close()
                outbox.report_closed()
            case _:
                outbox.add(refusal(job, type(command).__name__))
    except RocklingError as error:
        outbox.add(protocol.Failed.of(job, error))


def _next_command(engine: Engine, channel: Channel[Raw]) -> Command | None:
    is_idle = not channel.has_message(within=_SECONDS_BEFORE_SETTLING)
    if is_idle and isinstance(engine, protocol.HasPromptCache):
        engine.settle()
    return receive(channel)


def serve(engine: Engine, task: Task, channel: Channel[Raw]) -> None:
    outbox, paused = Outbox(channel), False
    if isinstance(engine, protocol.Interruptible):
        engine.watch(channel.has_message)
    while True:
        while not engine.busy or channel.has_message():
            if isinstance(command := _next_command(engine, channel), protocol.Pause):
                paused = command.paused
            elif command:
                obey(engine, task, command, outbox)
                outbox.deliver_if_due(engine, paused=paused)
        for output in _rest(engine, channel) if paused else engine.step():
            outbox.add(output)
        outbox.deliver_if_due(engine, paused=paused)


def _rest(engine: Engine, channel: Channel[Raw]) -> list[EngineOutput]:
    if isinstance(engine, protocol.SelfDriven):
        return engine.rest()
    channel.has_message(within=_PAUSED_SLICE_SECONDS)
    return []


def main() -> None:
    gc.disable()  # A request may be waiting, and what loading makes stays for good.
    channel: Channel[Raw] = Channel(Raw)
    if not isinstance(load := receive(channel), protocol.Load):
        return
    try:
        engine = importlib.import_module(load.engine_module).load(load)
    except RocklingError as error:
        channel.send([protocol.Failed.of(0, error)])
        while True:  # Ending frees memory on the NPU, so the daemon chooses the moment.
            channel.receive()
    else:
        gc.freeze()
        gc.enable()
        channel.send([protocol.Loaded(isinstance(engine, protocol.HasPromptCache))])
        serve(engine, TASKS[load.task], channel)


if __name__ == "__main__":
    main()
