"""How deep a JSON text is, told before parsing it or writing it again can exhaust the stack."""

import re

# Of a tool call's arguments.
ARGUMENT_DEPTH = 64

_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def is_deeper_than(body: bytes | bytearray, depth: int) -> bool:
    """Strips all but the brackets, then peels off the innermost pairs, a level at a time."""
    if body.count(b"[") + body.count(b"{") <= depth:
        return False
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(_SQUARE, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = re.sub(b'"[^"]*"', b"", marks)
    for _ in range(depth):
        brackets = brackets.replace(b"[]", b"")
    return b"[]" in brackets
