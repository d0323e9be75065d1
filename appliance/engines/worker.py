"""The process that holds one loaded model, whichever engine runs it."""

import gc
import importlib
import os
import time

from appliance.core.channel import Channel
from appliance.core.errors import Failure, RocklingError
from appliance.engines.protocol import (
    CacheLimits,
    Cancel,
    ClearCache,
    Command,
    Detokenize,
    Detokenized,
    Embed,
    Engine,
    EngineOutput,
    Failed,
    Generate,
    HasPromptCache,
    Interruptible,
    Load,
    Loaded,
    Pause,
    Quit,
    Rerank,
    Sampled,
    SelfDriven,
    Started,
    Tokenize,
    Tokenized,
    Workload,
)

# Each delivery wakes the daemon and a client, which take a core from the inference threads.
# Twenty a second read as a steady stream.
SLICE_SECONDS = 0.05
_PAUSED_SLICE_SECONDS = 0.25
# A tool's result or an app's next request often comes sooner than this.
_SECONDS_BEFORE_SETTLING = 1


class Outbox:
    """Gathers tokens into time slices. A reply's first token and all other news leave at once."""

    def __init__(self, channel: Channel[Command]) -> None:
        self._channel = channel
        self._reports: list[EngineOutput | Workload] = []
        self._workload = Workload()
        self._awaiting_first_token: set[int] = set()
        self._due = 0.0

    def add(self, report: EngineOutput) -> None:
        self._reports.append(report)
        if not isinstance(report, Sampled) or report.job in self._awaiting_first_token:
            self.forget(report.job)
        if isinstance(report, Started):
            self._awaiting_first_token.add(report.job)

    def forget(self, job: int) -> None:
        self._awaiting_first_token.discard(job)
        self._due = 0.0

    def deliver_if_due(self, engine: Engine, *, paused: bool) -> None:
        """Even an empty slice is sent: it tells the daemon that the engine is not stuck."""
        if (now := time.monotonic()) >= self._due:
            if (workload := _workload(engine, paused=paused)) != self._workload:
                self._workload = workload
                self._reports.append(workload)
            self._channel.send(self._reports)
            self._reports = []
            self._due = now + SLICE_SECONDS


def _workload(engine: Engine, *, paused: bool) -> Workload:
    jobs = {job: (rank.priority, rank.work) for job, rank in engine.ranks.items()}
    return Workload(jobs, engine.computing if isinstance(engine, SelfDriven) else not paused)


def obey(engine: Engine, order: Command, outbox: Outbox) -> None:
    assert not isinstance(order, Load | Pause)
    if isinstance(order, CacheLimits | ClearCache | Quit):
        assert isinstance(engine, HasPromptCache)
        _tend_cache(engine, order)
        return
    try:
        match order:
            case Generate() | Embed() | Rerank():
                outbox.add(engine.submit(order))
            case Cancel(job):
                engine.cancel(job)
                outbox.forget(job)
            case Tokenize(job, text, add_special):
                tokens = engine.tokenize(text, add_special=add_special)
                outbox.add(Tokenized(job, tokens, [engine.piece(token) for token in tokens]))
            case Detokenize(job, tokens):
                outbox.add(Detokenized(job, engine.detokenize(tokens)))
    except RocklingError as error:
        outbox.add(Failed(order.job, Failure.of(error)))


def _tend_cache(engine: HasPromptCache, order: CacheLimits | ClearCache | Quit) -> None:
    match order:
        case CacheLimits():
            engine.allow(order)
        case ClearCache():
            engine.forget()
        case Quit():
            engine.close()
            os._exit(0)  # Native destructors could hang.


def _next_order(engine: Engine, channel: Channel[Command]) -> Command:
    if not channel.has_message(within=_SECONDS_BEFORE_SETTLING) and isinstance(
        engine, HasPromptCache
    ):
        engine.settle()
    return channel.receive()


def serve(engine: Engine, channel: Channel[Command]) -> None:
    outbox, paused = Outbox(channel), False
    if isinstance(engine, Interruptible):
        engine.watch(channel.has_message)
    while True:
        while not engine.busy or channel.has_message():
            if isinstance(order := _next_order(engine, channel), Pause):
                paused = order.paused
            else:
                obey(engine, order, outbox)
                outbox.deliver_if_due(engine, paused=paused)
        for report in _rest(engine, channel) if paused else engine.step():
            outbox.add(report)
        outbox.deliver_if_due(engine, paused=paused)


def _rest(engine: Engine, channel: Channel[Command]) -> list[EngineOutput]:
    if isinstance(engine, SelfDriven):
        return engine.rest()
    channel.has_message(within=_PAUSED_SLICE_SECONDS)
    return []


def main() -> None:
    gc.disable()  # A request may be waiting, and what loading makes stays for good.
    channel: Channel[Command] = Channel(Command)
    order = channel.receive()
    assert isinstance(order, Load)
    try:
        engine = importlib.import_module(order.engine_module).load(order)
    except RocklingError as error:
        channel.send([Failed(0, Failure.of(error))])
    else:
        gc.freeze()
        gc.enable()
        channel.send([Loaded(isinstance(engine, HasPromptCache))])
        serve(engine, channel)


if __name__ == "__main__":
    main()
