"""Resolving and fetching as the daemon does, without its waits."""

import asyncio
import random

import msgspec

from appliance.models.sources.address import parse_source
from appliance.models.sources.client import make_client
from appliance.models.sources.file_list import FileList, Machine
from appliance.models.sources.http import RetryPolicy
from appliance.models.sources.resolve import resolve
from appliance.models.sources.transfer import fetch

GB = 10**9
PC = Machine(None, 16 * GB, frozenset({"gguf"}))
BOARD = Machine("rk3588", 7 * GB, frozenset({"gguf"}))
NPU_BOARD = Machine("rk3588", 7 * GB, frozenset({"gguf", "rkllm"}))
HASTY = RetryPolicy(connect=30, stall=30, delays=(0, 0, 0), patience=300)
WEIGHTS = random.Random(0).randbytes(300_000)


def offer_for(text, machine=PC, quant=None):
    async def run():
        async with make_client() as client:
            return await resolve(parse_source(text, quant), client, machine, HASTY)

    return asyncio.run(run())


def names(offer):
    return [file.name for file in offer.files]


def download(file, folder, progress=lambda held: None, policy=HASTY):
    """Returns what was said about retries."""
    retries = []

    async def run():
        async with make_client() as client:
            await fetch(client, file, folder, progress, retries.append, policy)

    asyncio.run(run())
    return retries


def pull(text, folder):
    """Resolve and fetch with one client. Returns the offer as it would be stored."""

    async def run():
        async with make_client() as client:
            stored = msgspec.json.encode(await resolve(parse_source(text), client, PC, HASTY))
            for file in msgspec.json.decode(stored, type=FileList).files:
                await fetch(client, file, folder, lambda held: None, print, HASTY)
            return stored.decode()

    return asyncio.run(run())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
