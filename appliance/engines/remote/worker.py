"""The process that forwards one model's jobs. It only waits, so it has tasks and no steps."""

import asyncio
from collections.abc import Iterable

from msgspec import Raw
from msgspec.structs import replace

from appliance.core.channel import Channel
from appliance.core.errors import Failure, InvalidRequestError, RocklingError, UnsupportedError
from appliance.core.units import MB
from appliance.engines import protocol
from appliance.engines.mailbox import receive, refusal
from appliance.engines.protocol import Command, EngineOutput, Forward
from appliance.engines.remote import queries
from appliance.engines.remote.bodies import Json, route_and_body, without_refused
from appliance.engines.remote.server import RemoteServer
from appliance.engines.remote.stream import ReplyStream
from appliance.engines.tasks import TASKS, Task

# About half a million tokens. A reply that is not streamed to its caller is held in memory.
_LARGEST_REPLY = 128 * MB


class Forwarder:
    def __init__(self, remote: protocol.Remote, task: Task, channel: Channel[Raw]) -> None:
        self._server = RemoteServer(remote.url, remote.key)
        self._model = remote.model
        self._task = task
        self._channel = channel
        self._running: dict[int, asyncio.Task[None]] = {}

    async def serve(self) -> None:
        commands: asyncio.Queue[Command | None] = asyncio.Queue()
        loop = asyncio.get_running_loop()
        loop.add_reader(self._channel, lambda: commands.put_nowait(receive(self._channel)))
        async with asyncio.TaskGroup() as group:
            while True:
                match await commands.get():
                    case Forward(job, work) as command if isinstance(work, self._task.jobs):
                        self._running[job] = group.create_task(self._run(command))
                    case protocol.Cancel(job):
                        if running := self._running.pop(job, None):
                            running.cancel()
                    case protocol.Job(job) as command:
                        self._report([refusal(job, type(command).__name__)])

    async def _run(self, command: Forward) -> None:
        try:
            self._report(await self._forward(command))
        except RocklingError as error:
            # The server's fields are not the caller's.
            self._report([protocol.Failed(command.job, replace(Failure.of(error), param=None))])
        finally:
            self._running.pop(command.job, None)

    async def _forward(self, command: Forward) -> Iterable[EngineOutput]:
        server, model, via = self._server, self._model, command.via
        # No server says when it begins to read, so all the time from now on counts as that.
        self._report([protocol.Started(command.job, 0)])
        match command.work:
            case protocol.RemoteGenerate(job, request):
                route, body = route_and_body(replace(request, model=model))
                return await self._generate(job, f"{server.url}/{route}", body, via)
            case protocol.Embed() as work:
                return await queries.embed(server, model, work, via)
            case protocol.Rerank() as work:
                return await queries.rerank(server, model, work, via)
            case protocol.Tokenize() as work:
                return [await queries.tokenize(server, model, work, via)]
            case protocol.Detokenize() as work:
                return [await queries.detokenize(server, model, work, via)]

    async def _generate(self, job: int, url: str, body: Json, via: str) -> Iterable[EngineOutput]:
        relay = ReplyStream(job, self._server)
        try:
            await self._server.exchange(
                url, body, via, lambda data: self._report(relay.feed(data)), _LARGEST_REPLY
            )
        except (InvalidRequestError, UnsupportedError) as error:
            plainer = without_refused(body, error.message)
            if relay.begun or plainer == body:
                raise
            return await self._generate(job, url, plainer, via)
        return relay.end()

    def _report(self, reports: Iterable[EngineOutput]) -> None:
        if news := list(reports):
            self._channel.send(news)


def main() -> None:
    channel: Channel[Raw] = Channel(Raw)
    if not isinstance(load := receive(channel), protocol.Load) or not load.remote:
        return
    try:
        forwarder = Forwarder(load.remote, TASKS[load.task], channel)
    except RocklingError as error:
        channel.send([protocol.Failed.of(0, error)])
    else:
        channel.send([protocol.Loaded()])
        asyncio.run(forwarder.serve())


if __name__ == "__main__":
    main()
