"""How images appear among a prompt's tokens.

Each KV cell that an image fills is a negative number, made from the image's content. Whatever
counts or compares tokens, such as the prompt cache, thereby handles images too.

With M-RoPE, an image fills more cells than it takes positions. The spare cells are the odd ones.
"""

import hashlib
from collections.abc import Iterable


def of_image(content: bytes, cells: int, positions: int) -> list[int]:
    cell = -2 - 2 * (int.from_bytes(hashlib.sha256(content).digest()[:8]) >> 3)
    return [cell] * positions + [cell - 1] * (cells - positions)


def is_text(cell: int) -> bool:
    return cell >= 0


def positions(cells: Iterable[int]) -> int:
    return sum(cell >= 0 or cell % 2 == 0 for cell in cells)
