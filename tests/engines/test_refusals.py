"""A real worker that is sent what it does not take."""

import asyncio

import pytest

from appliance.core.children import running_child
from appliance.engines import protocol
from appliance.engines.registry import spec_of
from appliance.settings.model import Loading
from appliance.workers.handle import Messages

REMOTE = protocol.Remote("http://127.0.0.1:1/v1", "m", "")
EMBED = protocol.Embed(7, ["lamp"], True, None)


@pytest.mark.parametrize("engine", ["llamacpp", "remote"])
def test_it_refuses_by_name_and_lives_on(tiny_file, engine):
    spec = spec_of(engine)
    load = protocol.Load(spec.module, str(tiny_file), "", Loading(context=64), 0, remote=REMOTE)
    commands = {
        "Transcribe": {"type": "Transcribe", "job": 7, "audio": ""},
        "Embed": EMBED,
        "Forward": protocol.Forward(7, EMBED, ""),
    }

    async def refusals():
        module = spec.module if spec.own_worker else "appliance.engines.worker"
        async with asyncio.timeout(120), running_child(module, Messages, "m") as child:
            child.send(load)
            assert isinstance((await child.receive())[0], protocol.Loaded)
            for name, command in commands.items():
                child.send(command)
                failed = (await child.receive())[0]
                assert (failed.job, failed.failure.code) == (7, "unsupported")
                assert name in failed.failure.message

    asyncio.run(refusals())
