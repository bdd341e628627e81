"""Resolves an unquoted YAML scalar to the value that kubectl and the API server make of it.

They follow YAML 1.1 as Go reads it, and then JSON as Go writes it. PyYAML's own rules differ from both.
"""

import json
import math
import re
import struct
from decimal import Decimal
from typing import Any, NamedTuple


def _spellings(*words: str) -> set[str]:
    return {spelling for word in words for spelling in (word, word.title(), word.upper())}


_NULLS = _spellings("", "~", "null")
_BOOLEANS = dict.fromkeys(_spellings("true", "yes", "y", "on"), True)
_BOOLEANS |= dict.fromkeys(_spellings("false", "no", "n", "off"), False)
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO]?[0-7]+|0[bB][01]+|0|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_DATE = re.compile(r"[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}([Tt ].*)?")

INT64 = range(-(2**63), 2**63)


class Scalar(NamedTuple):
    value: Any
    warning: str | None = None  # set if the author may have meant something else
    spelt_as_float: bool = False


def resolve(text: str) -> Scalar:
    """Raises ValueError for what kubectl refuses."""
    if text in _NULLS:
        return Scalar(None)
    if text in _BOOLEANS:
        value = _BOOLEANS[text]
        if text.lower() in ("true", "false"):
            return Scalar(value)
        word = json.dumps(value)
        return Scalar(value, f'{text} is read as {word}; write {word}, or "{text}" for text')
    if text[0] not in "+-.0123456789":
        return Scalar(text)
    if _NOT_FINITE.fullmatch(text):
        raise ValueError(f'{text} cannot stand in a manifest, as JSON has no such number; write "{text}"')
    if _DATE.fullmatch(text):
        return Scalar(text, f"{text} is read as text, not as a date; put it in quotes")
    if text[0] == "." and re.search("(?<![0-9])_|_(?![0-9])", text):
        return Scalar(text)
    digits = text.replace("_", "")
    if _INTEGER.fullmatch(digits):
        number = int(digits, 8 if re.fullmatch("[-+]?0[0-7]+", digits) else 0)
        if number in INT64:
            return Scalar(number, None if str(number) == text else _is_read_as(text, number))
    if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)):
        return _float(text, digits)
    return Scalar(text)


def _float(text: str, digits: str) -> Scalar:
    number = float(digits)
    whole = digits.lstrip("+-").isdigit()
    if not survives(number) or (whole and abs(number) >= 2**63):
        value = number if survives(number) else int(Decimal(repr(number)))
        exact = str(int(Decimal(digits))) if whole else repr(number)
        fix = "" if exact == str(value) else f', or {{$value: "{exact}"}} for exactly that number'
        return Scalar(value, _is_read_as(text, value) + fix, spelt_as_float=not whole)
    looks_like_version = re.fullmatch(r"[0-9]+\.[0-9]*0", text)
    return Scalar(number, _is_read_as(text, number) if looks_like_version else None, spelt_as_float=True)


def as_key(value: float) -> str:
    """The text that a key becomes. A fraction keeps only as many digits as a 32-bit float has."""
    if not isinstance(value, float) or abs(value) > 1e38:
        return json.dumps(value)
    single = struct.pack("f", value)
    candidates = (Decimal(f"{value:.{digits}e}") for digits in range(17))
    shortest = next(each for each in candidates if struct.pack("f", float(each)) == single)
    exponent = shortest.adjusted()
    return f"{shortest:f}" if -4 <= exponent < 6 else f"{shortest.scaleb(-exponent):f}e{exponent:+03d}"


def survives(number: float) -> bool:
    """Whether a float is still a float after Go has written it as JSON. 1.0 comes back as 1."""
    return math.isfinite(number) and (not number.is_integer() or abs(number) >= 1e21)


def _is_read_as(text: str, number: float) -> str:
    kind = "integer" if isinstance(number, int) else "number"
    return f'{text} is read as the {kind} {number}; write "{text}" for text'
