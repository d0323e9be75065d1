"""A worker's commands on their way in, and its outputs on their way out."""

import time

from msgspec import Raw, Struct, ValidationError
from msgspec.json import Decoder, decode

from appliance.core.channel import Channel
from appliance.core.errors import UnsupportedError
from appliance.engines import protocol
from appliance.engines.interface import Engine, SelfDriven
from appliance.engines.protocol import Command, EngineOutput

# Each delivery wakes the daemon and a client, which take a core from the inference threads.
# Twenty a second read as a steady stream.
SLICE_SECONDS = 0.05
_PAUSED_SLICE_SECONDS = 0.25


class Outbox:
    """Gathers tokens into time slices. A reply's first token and all other news leave at once."""

    def __init__(self, channel: Channel[Raw], engine: Engine) -> None:
        self._channel = channel
        self._engine = engine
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

    def deliver_if_due(self, *, paused: bool) -> None:
        """Even an empty slice is sent: it tells the daemon that the engine is not stuck."""
        if (now := time.monotonic()) >= self._due:
            engine = self._engine
            jobs = {job: (rank.priority, rank.work) for job, rank in engine.ranks.items()}
            computing = engine.computing if isinstance(engine, SelfDriven) else not paused
            if (workload := protocol.Workload(jobs, computing)) != self._workload:
                self._workload = workload
                self._outputs.append(workload)
            self._channel.send(self._outputs)
            self._outputs = []
            self._due = now + SLICE_SECONDS


class Inbox:
    """Read between steps, and by an engine that can be interrupted, within them too."""

    def __init__(self, channel: Channel[Raw], outbox: Outbox) -> None:
        self.paused = False
        self._channel = channel
        self._outbox = outbox
        self._held: Command | None = None

    def has_message(self, within: float = 0) -> bool:
        return self._held is not None or self._channel.has_message(within)

    def take(self) -> Command | None:
        """Waits for a message. None if that leaves nothing to do."""
        command, self._held = self._held or receive(self._channel), None
        if isinstance(command, protocol.Pause):
            self.paused = command.paused
            return None
        return command

    def has_command(self) -> bool:
        while self._held is None and self._channel.has_message():
            self._held = self.take()
        return self._held is not None

    def sit_out_pause(self) -> None:
        while not self.has_command() and self.paused:
            self._outbox.deliver_if_due(paused=True)
            self._channel.has_message(within=_PAUSED_SLICE_SECONDS)
        self._outbox.deliver_if_due(paused=self.paused)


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
