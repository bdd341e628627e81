"""`-p` gives a Python workflow values of the types that it declares."""

from __future__ import annotations

import dataclasses
import datetime as dt
import enum
from collections.abc import Iterable, Sequence  # noqa: F401 (the annotations below are text)
from pathlib import Path
from typing import Literal, Optional  # noqa: F401

import pytest

from towline.authoring import arguments
from towline.errors import InvalidWorkflow

DAY = dt.date(2026, 3, 4)


class Colour(enum.Enum):
    RED = "red"
    TWO = 2


@dataclasses.dataclass
class Window:
    start: dt.date
    colour: Colour = Colour.RED


class Opaque:
    pass


def converted(declaration, text):
    namespace = dict(globals())
    exec(f"def flow(x{declaration}): pass", namespace)
    return arguments.bind(namespace["flow"], [f"x={text}"]).arguments["x"]


@pytest.mark.parametrize(
    ("declaration", "text", "value"),
    [
        (": dt.date", "2026-03-04", DAY),
        ("=DAY", "2026-03-04", DAY),
        (": dt.datetime", "2026-03-04T05:06", dt.datetime(2026, 3, 4, 5, 6)),
        (": dt.timedelta", "PT90S", dt.timedelta(seconds=90)),
        (": Colour", "red", Colour.RED),
        (": Colour", "2", Colour.TWO),
        (": Colour | None", "RED", Colour.RED),
        (": Literal['1', 'b']", "1", "1"),
        (": Literal[1, 2]", "1", 1),
        (": Optional[dt.date]", "2026-03-04", DAY),
        (": dt.date | None = DAY", "null", None),
        (": int | None = 3", "null", None),
        (": Window", '{"start": "2026-03-04"}', Window(DAY)),
        (": list[dt.date]", '["2026-03-04"]', [DAY]),
        (": Iterable[Path]", '["a"]', [Path("a")]),
        (": tuple[dt.date, int]", '["2026-03-04", 1]', (DAY, 1)),
        (": dict[int, set[int]]", '{"1": [2]}', {1: {2}}),
        (": str", "3.10", "3.10"),
        (": str | None", "null", "null"),
        (": int | str", "5", 5),
        (": bool", "yes", True),
        (": float", "2", 2.0),
        (": Path | None", "a/b", Path("a/b")),
        ("=Path('a')", "7", Path("7")),
        (": tuple[int, ...]", "[1]", (1,)),
        (": Sequence[int] = (1,)", "[2]", (2,)),
        (": list[str]", "[1]", [1]),
        (": Opaque", "[1]", [1]),
        (": OnlyForTypeCheckers = 'a'", "1", "1"),
        ("=None", '{"a": 1}', {"a": 1}),
        ("", "word", "word"),
    ],
)
def test_a_value_takes_the_declared_type(declaration, text, value):
    assert repr(converted(declaration, text)) == repr(value)


@pytest.mark.parametrize(
    ("declaration", "text", "words"),
    [
        (": dt.date", "2026-02-30", "day value is outside"),
        (": Colour", "blue", "'red' or 2"),
        (": Literal['a', 'b'] = 'a'", "c", "'a' or 'b'"),
        (": Window", "{}", "start: Field required"),
        (": Window", '{"start": "2026-03-04", "color": 2}', "color: Unexpected"),
        (": int", "1.5", "takes an integer"),
    ],
)
def test_a_value_of_another_type_is_refused_by_name(declaration, text, words):
    with pytest.raises(InvalidWorkflow, match=f"parameter 'x' .*{words}"):
        converted(declaration, text)
