"""The process that holds one loaded model, whichever engine runs it."""

import gc
import importlib

from msgspec import Raw

from appliance.core.channel import Channel
from appliance.core.errors import RocklingError
from appliance.engines import protocol
from appliance.engines.interface import Engine, HasPromptCache, Interruptible, SelfDriven, Streaming
from appliance.engines.mailbox import Inbox, Outbox, receive, refusal
from appliance.engines.protocol import Command, Embed, EngineOutput, Generate, Rerank
from appliance.engines.tasks import TASKS, Task

# A tool's result or an app's next request often comes sooner than this.
_SECONDS_BEFORE_SETTLING = 1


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
                assert isinstance(engine, Streaming)
                outbox.add(engine.open(command))
            case protocol.Feed() if isinstance(engine, Streaming):
                engine.feed(command)
                outbox.forget(job)  # So that others pause before its next step, not after it.
            case protocol.Tokenize(_, text, add_special) if protocol.Tokenize in task.jobs:
                tokens = engine.tokenize(text, add_special=add_special)
                pieces = [engine.piece(token) for token in tokens]
                outbox.add(protocol.Tokenized(job, tokens, pieces))
            case protocol.Detokenize(_, tokens) if protocol.Detokenize in task.jobs:
                outbox.add(protocol.Detokenized(job, engine.detokenize(tokens)))
            case protocol.CacheLimits() if isinstance(engine, HasPromptCache):
                engine.allow(command)
            case protocol.ClearCache() if isinstance(engine, HasPromptCache):
                engine.forget()
            case protocol.Close() if isinstance(engine, HasPromptCache):
                engine.close()
                outbox.report_closed()
            case _:
                outbox.add(refusal(job, type(command).__name__))
    except RocklingError as error:
        outbox.add(protocol.Failed.of(job, error))


def _next_command(engine: Engine, inbox: Inbox) -> Command | None:
    is_idle = not inbox.has_message(within=_SECONDS_BEFORE_SETTLING)
    if is_idle and isinstance(engine, HasPromptCache):
        engine.settle()
    return inbox.take()


def serve(engine: Engine, task: Task, channel: Channel[Raw]) -> None:
    inbox = Inbox(channel, outbox := Outbox(channel, engine))
    if isinstance(engine, Interruptible):
        engine.watch(inbox)
    while True:
        while not engine.busy or inbox.has_message():
            if command := _next_command(engine, inbox):
                obey(engine, task, command, outbox)
                outbox.deliver_if_due(paused=inbox.paused)
        for output in _rest(engine, inbox) if inbox.paused else engine.step():
            outbox.add(output)
        outbox.deliver_if_due(paused=inbox.paused)


def _rest(engine: Engine, inbox: Inbox) -> list[EngineOutput]:
    if isinstance(engine, SelfDriven):
        return engine.rest()
    inbox.sit_out_pause()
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
        channel.send([protocol.Loaded(isinstance(engine, HasPromptCache))])
        serve(engine, TASKS[load.task], channel)


if __name__ == "__main__":
    main()
