"""How much memory a JSON body will take at most, told without decoding or copying it."""

import re

# Text is held as it came, as translated, and twice while it is framed for a child.
_PER_BYTE = 5
# One emoji makes Python keep four bytes for every character of its string.
_MORE_PER_WIDE_BYTE = 5
_PER_MARK = 100
# Each value has one at least. A call's arguments are JSON inside a string, and may escape theirs.
_MARKS = (b"{", b"[", b",", b":", b'"', b"\\u002", b"\\u005", b"\\u007")
# Prose or base64, up to its next quote: neither structure nor arguments can begin like this.
_LONG_TEXT = re.compile(rb'"(?<!\\")[\w/][^"]{1000,}+')
_NOT_ASCII = re.compile(rb"[\0\x80-\xff]")
# .NET and Gson also escape ASCII, such as the + and = of base64.
_WIDE_ESCAPE = re.compile(rb"\\u(?!00[0-7])")


def decoded_size(body: bytearray) -> int:
    is_ascii = body.isascii() and b"\0" not in body  # UTF-16 is full of zeros.
    wide = 0 if is_ascii and not _WIDE_ESCAPE.search(body) else len(body)
    marks = end = 0
    for text in _LONG_TEXT.finditer(body):
        start = text.start() + 1
        marks += _count_marks(body, end, start)
        end = text.end()
        if wide and _is_whole_ascii_string(body, start, end):
            wide -= end - start
    marks += _count_marks(body, end, len(body))
    return len(body) * _PER_BYTE + wide * _MORE_PER_WIDE_BYTE + marks * _PER_MARK


def _count_marks(body: bytearray, start: int, end: int) -> int:
    return sum(body.count(mark, start, end) for mark in _MARKS)


def _is_whole_ascii_string(body: bytearray, start: int, end: int) -> bool:
    goes_on = body.endswith(b"\\", start, end)
    return not (
        goes_on or _WIDE_ESCAPE.search(body, start, end) or _NOT_ASCII.search(body, start, end)
    )
