"""Equal values have one canonical text in every process, and different values never do."""

import copy
import json
import pickle
from pathlib import Path, PurePosixPath

import numpy as np
import pytest
from tests.integration.shell import Shell

from towline.data import encoded, values
from towline.protocol import limits
from towline_worker.runner.index_watch import IndexWatch

SCRIPT = """
import collections, dataclasses, enum, functools, pathlib, sys, typing
import pandas, pydantic
from towline.data import encoded, values
import shapes

RATE = 2

@functools.cache
def rate():
    return RATE

@dataclasses.dataclass(frozen=True)
class Options:
    tags: frozenset = frozenset("abcdef")

    def scaled(self, x):
        return x * rate() if x in {"p", "q", "r"} else Options()

class Grade(enum.Enum):
    GOOD = 1

class Pair(typing.NamedTuple):
    left: set

class Tags(set):
    pass

class Model(pydantic.BaseModel):
    first: int
    second: set[str]

letters = set("abcdefgh")
for value in (
    Options(),
    shapes.Box(letters),
    shapes.Guarded(letters),
    letters,
    {"deep": [({frozenset(letters), frozenset("xyz"), ("a", 1.5)},)]},
    {str(each) for each in range(5000)},
    [{str(each), "x", "y"} for each in range(200)],
    {Options(), Grade.GOOD, None},
    Pair(letters),
    Tags(letters),
    Model(first=1, second=letters),
    collections.defaultdict(set, a=letters),
    pandas.DataFrame({"a": [1, 2], "b": [letters, None]}),
):
    print(encoded.canonical(values.encode(value, pathlib.Path("objects"), split=True).text))
"""
SHAPES = """
import dataclasses, threading
LOCK = threading.Lock()

@dataclasses.dataclass
class Box:
    content: set

    def size(self):
        return 1

class Guarded(Box):
    def size(self):
        with LOCK:
            return 0
"""


@pytest.mark.slow
def test_equal_values_agree_under_any_hash_seed_until_their_code_changes(tmp_path):
    shell = Shell(tmp_path)

    def texts(seed, script=SCRIPT, shapes=SHAPES):
        shell.write("shapes.py", shapes)
        done = shell.python("-B", shell.write(f"script{seed}.py", script), env={"PYTHONHASHSEED": str(seed)})
        return done.stdout.splitlines()

    first = texts(1)
    assert len(set(first)) == 13
    assert texts(2, "# Every line moves down.\n" + SCRIPT) == first
    edited = texts(3, SCRIPT.replace("RATE = 2", "RATE = 3"), SHAPES.replace("return 1", "return 22"))
    assert [place for place, text in enumerate(first) if text != edited[place]] == [0, 1, 2, 7]


@pytest.fixture
def text_of(tmp_path):
    return lambda value, **options: values.encode(value, tmp_path, **options).text


def test_pickles_that_differ_only_in_what_they_share_agree(text_of):
    part = ["word" * 2, b"bytes"]
    shared, apart = text_of((part, part)), text_of((part, pickle.loads(pickle.dumps(part))))
    assert shared != apart
    assert encoded.canonical(shared) == encoded.canonical(apart)


def test_values_that_a_task_could_tell_apart_differ(text_of):
    different = [
        *(
            {1},
            {1.0},
            {True},
            {"1"},
            frozenset({1}),
            (1,),
            (1.0,),
            ([1],),
            {(1,)},
            set(),
            (),
            (0.0,),
            (-0.0,),
        ),
        *({1: 0, 2: 0}, {2: 0, 1: 0}, {"a": 0, "b": 0}, {"b": 0, "a": 0}, Path("a"), PurePosixPath("a")),
        *(np.zeros(2), np.zeros(2, int), np.zeros((1, 2)), np.zeros(9999), np.ones(9999), (int,), (str,)),
        *(lambda: 1, lambda: 2, {"data": "a", "$key": "k"}, {"data": "b", "$key": "k"}),
    ]
    assert len({encoded.canonical(text_of(each)) for each in different}) == len(different)


def test_a_value_with_a_cycle_or_endless_sharing_is_known_by_its_bytes(text_of):
    cycle, doubled = [Path("/data")], (Path("/data"),)
    cycle.append(cycle)
    for _ in range(60):
        doubled = (doubled, doubled)
    for text in map(text_of, (cycle, doubled)):
        assert encoded.canonical(text) == text
        assert json.loads(text)["$pickle"]["$paths"] == ["/data"]


def test_a_value_with_many_paths_still_fits_in_a_record(text_of, tmp_path):
    paths = tuple(Path(f"/data/{number}") for number in range(2000))
    text = text_of(paths, by_item=True)
    assert len(text) <= limits.INLINE_VALUE_BYTES and encoded.has_paths(text)
    assert values.decode(text, tmp_path.joinpath) == paths
    assert values.decode(text, tmp_path.joinpath, [7]) == paths[7]
    assert not encoded.has_paths(text_of([Path("relative"), PurePosixPath("/pure"), "/text"]))


@pytest.mark.parametrize(
    "read",
    [
        *(
            lambda m: m["index"],
            lambda m: m.get("index"),
            lambda m: {**m},
            lambda m: {} | m,
            lambda m: m | {},
        ),
        *(dict, str, json.dumps, pickle.dumps, copy.copy, copy.deepcopy, "{index}".format_map),
    ],
)
def test_every_way_to_read_an_items_index_is_noticed(read):
    metadata = IndexWatch({"index": 3, "attempt": 1})
    assert (metadata["attempt"], metadata.get("worker"), metadata.is_index_seen) == (1, None, False)
    read(metadata)
    assert metadata.is_index_seen
