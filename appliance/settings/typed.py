"""Numbers, sizes, durations and lists as people type them.

What cannot be read raises ValueError, whose text is the reason, if there is more to say than
what the setting takes.
"""

import re
from collections.abc import Mapping
from fractions import Fraction

from appliance.core.units import MB, parse_duration

Units = Mapping[str, Fraction]

NO_UNITS: Units = {}
PERCENT: Units = {"%": Fraction(1, 100)}
MEGAPIXELS: Units = dict.fromkeys(("mp", "megapixel", "megapixels"), Fraction(1))
MEGABYTES: Units = {
    prefix[0] + ending if ending != "byte" else prefix + ending: Fraction(base**power, MB)
    for power, prefix in enumerate(("kilo", "mega", "giga", "tera"), 1)
    for ending, base in (("", 1000), ("b", 1000), ("byte", 1000), ("i", 1024), ("ib", 1024))
}

_TIME_UNITS = {
    **dict.fromkeys(("ms", "msec", "millisecond"), "ms"),
    **dict.fromkeys(("s", "sec", "second"), "s"),
    **dict.fromkeys(("m", "min", "minute"), "m"),
    **dict.fromkeys(("h", "hr", "hour"), "h"),
    **dict.fromkeys(("d", "day"), "d"),
}
_AMOUNT = r"[+-]?[\d.,][\d.,'_ ]{0,40}(?:e[+-]?\d{1,3})?"
_ROLE = "(system|user|assistant):"
_QUOTES = "\"'\u2018\u2019\u201c\u201d\u201e"
# What word processors and phones put in place of a minus, an apostrophe or a point, or slip in.
_LOOK_ALIKES = str.maketrans("\u2212\u2013\u2019\uff0e", "--'.", "\u200b\u200e\u200f\u2060\ufeff")


def keyword(text: str) -> str:
    return " ".join(text.translate(_LOOK_ALIKES).lower().split()).strip(_QUOTES)


def whole_number(text: str, units: Units = NO_UNITS) -> int:
    readings, unit = _measure(text, units)
    if unit.endswith(("i", "ib")):  # Powers of two never come out even.
        readings = {Fraction(round(it)) for it in readings if it >= 1}
    return int(_only({it for it in readings if it.denominator == 1}))


def number(text: str, most: float, units: Units = NO_UNITS) -> float:
    return float(_only({it for it in _measure(text, units)[0] if abs(it) <= most}))


def duration(text: str) -> str:
    """In the short form that `parse_duration` reads: "1,5 hours" is "1.5h"."""
    if (word := keyword(text)) == "forever":
        return word
    parts = re.findall(rf"({_AMOUNT})([a-z]*)(?:,? and |, | |)|(.)", word)
    short = ""
    for amount, name, stray in parts:
        unit = _TIME_UNITS.get(name) or _TIME_UNITS.get(name.removesuffix("s"), "")
        if stray or (not unit and (name or len(parts) > 1)):
            raise ValueError
        short += _digits(_only(_readings(amount))) + unit
    try:
        parse_duration(short)
    except ValueError:
        raise ValueError from None
    return short


def whole_time(text: str, seconds_each: int) -> int:
    """A number of seconds or minutes, or a duration that comes to one."""
    if re.fullmatch(_AMOUNT, keyword(text)):
        return whole_number(text)
    count = round(parse_duration(duration(text)) / seconds_each, 6)
    if not count.is_integer():
        raise ValueError
    return int(count)


def entries(text: str) -> list[str]:
    """A list's entries. Whether a space parts them too depends on what they are."""
    pieces = re.split(r"[,;\n\r\t]", re.sub(r"^\[([^]]*)\]$", r"\1", text.strip()))
    return [entry for piece in pieces if (entry := piece.strip().strip(_QUOTES).strip())]


def words(text: str) -> list[str]:
    return [word for entry in entries(text) for word in keyword(entry).split()]


def stop_string(text: str) -> list[str]:
    """Only one, since a comma or a space may be the very thing to stop at."""
    return [text.replace("\\n", "\n")]


def turns(text: str) -> list[str]:
    """A line that starts with a role starts a turn. In a shell, \\n stands for the break."""
    before, *rest = re.split(rf"(?i)(?:^|\n|\\n) *{_ROLE}", text.strip())
    roles, contents = rest[::2], rest[1::2]
    if before or any(re.search(rf"(?i)\b{_ROLE}", it) for it in contents):
        raise ValueError("each turn has to start a line, with its role")
    return [f"{role.lower()}: {it.strip()}" for role, it in zip(roles, contents, strict=True)]


def shares(text: str, most: float) -> list[float]:
    """Commas part them, unless semicolons do: "3,1" and "0,75; 0,25" are both two."""
    if ";" in text:
        return [number(piece, most) for piece in text.split(";") if piece.strip()]
    if re.search(r"\d,\d", text) and re.search(r"\d,?\s+\d", text):
        raise ValueError("a comma may be a decimal point here, so put semicolons between them")
    return [number(word, most) for word in words(text)]


def _measure(text: str, units: Units) -> tuple[set[Fraction], str]:
    if not (match := re.fullmatch(rf"({_AMOUNT}) ?([a-z%]*)", keyword(text))):
        raise ValueError
    amount, unit = match[1], match[2].replace("bytes", "byte")
    if unit == "k" and not units:
        raise ValueError("k may be 1000 or 1024, so write the number in full")
    if unit and unit not in units:
        raise ValueError
    return {it * units.get(unit, 1) for it in _readings(amount)}, unit


def _readings(amount: str) -> set[Fraction]:
    """What it means to those who write 1,234.5, and to those who write 1.234,5."""
    found = set()
    for point, comma in (".,", ",."):
        group = f"[{comma}'_ ]"
        grouped = rf"[1-9]\d{{0,2}}({group}\d{{3}})+([{point}]\d*)?"
        plain = rf"(\d+[{point}]?\d*|[{point}]\d+)(e.+)?"
        if re.fullmatch(f"[+-]?({grouped}|{plain})", amount.strip()):
            found.add(Fraction(re.sub(group, "", amount).replace(point, ".")))
    return found


def _only(readings: set[Fraction]) -> Fraction:
    if len(readings) > 1:
        low, high = map(_digits, sorted(readings))
        raise ValueError(f"that may mean {low} or {high}, so write the one that you mean")
    if not readings:
        raise ValueError
    return min(readings)


def _digits(value: Fraction) -> str:
    return str(value) if value.denominator == 1 else str(float(value))
