"""Rockling, but no child process starts while the file that the first argument names exists."""

import asyncio
import runpy
import sys
from pathlib import Path

gate, spawn = Path(sys.argv.pop(1)), asyncio.create_subprocess_exec


async def spawn_when_open(*arguments, **options):
    while await asyncio.to_thread(gate.exists):  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    return await spawn(*arguments, **options)


asyncio.create_subprocess_exec = spawn_when_open
runpy.run_module("appliance", run_name="__main__")
