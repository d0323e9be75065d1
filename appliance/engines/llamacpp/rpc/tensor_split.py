"""A model's nodes as the daemon sees them: who gets which layers, and whether all are there."""

import asyncio
import socket

from msgspec.structs import replace

from appliance.core.errors import InvalidRequestError
from appliance.engines.llamacpp.rpc.connections import CONNECT_SECONDS
from appliance.engines.protocol import Load
from appliance.settings.model import Loading
from appliance.settings.nodes import parse_nodes


def spread(options: Loading, layers: int) -> tuple[Loading, float]:
    """`options` with the nodes in the place of GPUs, and the share of the model that stays here."""
    if not options.nodes:
        return options, 1
    shares = options.tensor_split or (1,) * (len(options.nodes) + 1)
    if len(shares) != len(options.nodes) + 1 or not any(shares[1:]):
        raise InvalidRequestError(
            f"With these `nodes`, `tensor_split` takes {len(options.nodes) + 1} shares: this "
            "machine's and then each node's, not all of them 0. Correct it, or leave it empty."
        )
    layers += 1  # The output counts as one.
    lent = round(layers * sum(shares[1:]) / sum(shares))
    return replace(options, gpu_layers=lent, tensor_split=shares[1:]), 1 - lent / layers


async def nodes_answer(load: Load) -> bool:
    try:
        for host, port in parse_nodes(load.options.nodes):
            async with asyncio.timeout(CONNECT_SECONDS):
                _, writer = await asyncio.open_connection(host, port, family=socket.AF_INET)
            writer.close()
    except OSError:
        return False
    return True
