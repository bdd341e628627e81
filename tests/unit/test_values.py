import collections
import hashlib
import json
import math
import sys
import tracemalloc
import types

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from towline.data import encoded, values
from towline.protocol import limits
from towline.protocol.references import BadReference


class Store:
    def __init__(self, directory):
        self.directory = directory
        self.objects = {}
        self.fetched = []

    def encode(self, value, **options):
        result = values.encode(value, self.directory, **options)
        self.objects |= result.objects
        assert len(result.text) <= limits.INLINE_VALUE_BYTES
        return result.text

    def fetch(self, digest):
        self.fetched.append(digest)
        return self.objects[digest]

    def decode(self, text, *path):
        return values.decode(text, self.fetch, path)

    def round_trip(self, value, **options):
        return self.decode(self.encode(value, **options))


@pytest.fixture
def store(tmp_path):
    values.forget_opened()
    return Store(tmp_path / "objects")


@pytest.mark.parametrize(
    "value", [None, True, -0.0, 2**200, "é\ud800", [1, 1.0], {"b": 1, "a": [{}]}], ids=ascii
)
def test_plain_data_is_json_that_anyone_can_read(store, value):
    text = store.encode(value)
    assert repr(json.loads(text)) == repr(store.decode(text)) == repr(value)
    assert not store.directory.exists()


@pytest.mark.parametrize(
    "value",
    [
        (1, (2,)),
        [b"\0\xff", bytearray(b"x")],
        [math.nan, -math.inf],
        {1: "a", None: "b"},
        {"a": {1}},
        "\ud83d\ude00",
        collections.OrderedDict(a=1),
        np.float64(1.5),
        range(3),
        {"$pickle": {"data": "AAAA"}},
        [{"$literal": {"$stored": 1}}],
    ],
    ids=ascii,
)
def test_other_values_come_back_with_their_types(store, value):
    assert repr(store.round_trip(value)) == repr(value)


def test_an_integer_too_long_for_json_survives(store):
    assert store.round_trip([10**5000]) == [10**5000]


def test_a_cycle_survives(store):
    value = [1]
    value.append(value)
    back = store.round_trip(value)
    assert back[1] is back


@pytest.mark.parametrize("rows", [2, 5000])
@pytest.mark.parametrize("order", "CF")
def test_arrays_come_back_equal_and_writable(store, rows, order):
    array = np.arange(rows * 4, dtype="float32").reshape((rows, 4), order=order)
    back = store.round_trip(array)
    np.testing.assert_array_equal(back, array, strict=True)
    assert back.flags.writeable


def test_frames_come_back_equal(store):
    frame = pd.DataFrame({"x": [0.5, math.nan] * 500, "kind": pd.Categorical(["a", "b"] * 500)})
    frame.index = pd.date_range("2020-01-01", periods=1000, tz="UTC")
    text = store.encode(frame)
    pd.testing.assert_frame_equal(store.decode(text), frame)
    pd.testing.assert_series_equal(store.decode(text, "x"), frame["x"])


_ANYTHING = st.recursive(
    st.none() | st.integers() | st.floats() | st.text() | st.binary() | st.just("x" * 3000),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.tuples(inner)
        | st.dictionaries(st.sampled_from([*sorted(encoded.MARKERS), "a", 1]), inner, max_size=2)
    ),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, database=None)
@given(items=st.lists(_ANYTHING, max_size=4), split=st.booleans())
def test_any_list_and_each_of_its_items_come_back(tmp_path_factory, items, split):
    store = Store(tmp_path_factory.getbasetemp() / "any")
    text = store.encode(items, split=split)
    assert encoded.length_of(json.loads(text)) == len(items)
    assert repr(store.decode(text)) == repr(items)
    assert repr([store.decode(text, index) for index in range(len(items))]) == repr(items)


@pytest.mark.parametrize(
    ("value", "length"),
    [
        ((1, 2), 2),
        (range(10**6), 10**6),
        (np.zeros((700, 2)), 700),
        ([0] * 9000, 9000),
        (np.array(1), None),
        ("x" * 9000, None),
        (b"xy", None),
        ({1, 2}, None),
        ({1: 2}, None),
    ],
    ids=lambda each: type(each).__name__,
)
def test_only_a_sequence_states_its_length(store, value, length):
    assert encoded.length_of(json.loads(store.encode(value))) == length


def test_a_large_value_is_streamed_to_a_file_named_by_its_digest(store):
    array = np.zeros(32 * limits.MIB, dtype="uint8")
    tracemalloc.start()
    text = store.encode(array)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < array.nbytes / 4
    (file,) = store.directory.iterdir()
    assert encoded.stored_objects(text) == {
        hashlib.sha256(file.read_bytes()).hexdigest(): file.stat().st_size
    }


def test_an_item_of_a_split_list_is_loaded_without_the_others(store):
    text = store.encode([np.full(2000, n) for n in range(5)], split=True)
    assert store.decode(text, 3, 0) == 3
    assert (len(store.objects), len(store.fetched)) == (5, 1)


@pytest.mark.parametrize("kind", [list, tuple])
def test_a_walk_loads_the_sequence_once_and_hands_out_copies(store, kind):
    text = store.encode(kind({"n": [n]} for n in range(2000)))
    for index in range(2000):
        store.decode(text, index)["n"].append("changed")
    assert store.decode(text, 7) == {"n": [7]}
    assert len(store.fetched) == 1


def test_a_path_that_leads_nowhere_is_named_in_full(store):
    with pytest.raises(BadReference, match=r'\["a", 0, "b"\] leads nowhere'):
        store.decode(store.encode({"a": [1]}), "a", 0, "b")


def test_only_bytecode_is_tied_to_a_python_version(store):
    assert "python" not in json.loads(store.encode((math.sqrt, np.ones(1))))["$pickle"]
    text = store.encode(lambda: bytes(5000).join([]) or "ran")
    assert store.decode(text)() == "ran"
    foreign = {"$stored": {"digest": "0" * 64, "size": 1, "format": "pickle", "python": "cpython-3.7"}}
    assert values.PYTHON in text
    with pytest.raises(values.VersionMismatch, match=f"cpython-3.7.*{values.PYTHON}.*same Python version"):
        store.decode(json.dumps(foreign))
    assert store.fetched == []


def test_a_missing_module_is_named(store, monkeypatch):
    module = types.ModuleType("only_here")
    exec("class Thing: pass", vars(module))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "only_here", module)
        text = store.encode(module.Thing())
    with pytest.raises(values.MissingModule, match="'only_here'"):
        store.decode(text)


def test_what_cannot_be_encoded_is_refused_and_leaves_no_file(store, monkeypatch):
    with pytest.raises(values.BadValue, match=r"cannot be pickled.*generator"):
        store.encode([bytes(100_000), (n for n in [])])
    monkeypatch.setattr(limits, "OBJECT_BYTES", 50_000)
    for value in (bytes(60_000), "x" * 60_000):
        with pytest.raises(values.TooLarge, match="limit"):
            store.encode(value)
    assert not list(store.directory.iterdir())
