"""The addresses in a model's `nodes` setting."""

import re
from typing import NamedTuple

NODE_PORT = 50052

# llama.cpp's RPC has no IPv6.
_ADDRESS = re.compile(r"(?:\w+://)?((?:[\w-]{1,63}\.)*[\w-]{1,63})(?::(\d{1,5}))?/?", re.ASCII)


class Node(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def parse_nodes(texts: tuple[str, ...]) -> list[Node]:
    nodes = []
    for text in texts:
        match = _ADDRESS.fullmatch(text.strip().lower())
        if not match or not 0 < (port := int(match[2] or NODE_PORT)) < 2**16:
            raise ValueError("a node is HOST or HOST:PORT, with a name or an IPv4 address")
        nodes.append(Node(match[1], port))
    if len(set(nodes)) < len(nodes):
        raise ValueError("it names a node twice")
    return nodes
