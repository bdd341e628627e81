"""Large buffers are written without a copy, hashed once, and mapped copy-on-write."""

import hashlib
import json
import os
import pickle
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from towline.data import encoded, equality, spool, values
from towline.protocol.limits import MAPPED_BYTES, MIB

SIZE = 8 * MIB


class Files(values.Prefetcher):
    maps = True

    def __init__(self, directory):
        self.directory = directory

    def __call__(self, digest):
        return self.directory / digest

    def expect(self, digests):
        pass

    def encode(self, value):
        return values.encode(value, self.directory).text


@pytest.fixture
def files(tmp_path):
    values.forget_opened()
    return Files(tmp_path)


def with_peak(function, *args, **kwargs):
    tracemalloc.start()
    try:
        return function(*args, **kwargs), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def numbers():
    return np.arange(SIZE // 8)


def frame():
    part = numbers()[: SIZE // 32]
    return pd.DataFrame({"i": part, "f": part / 2, "at": part.view("M8[s]"), "word": "word"})


def nested():
    return {"x": [numbers()[: SIZE // 16], b"odd"], "y": (1, numbers()[: SIZE // 16] / 3, np.arange(9999))}


MAPPED = {
    "array": numbers,
    "fortran": lambda: np.asfortranarray(numbers().reshape(1024, -1)),
    "times": lambda: numbers().view("M8[ms]"),
    "records": lambda: numbers().view("i4,f4"),
    "frame": frame,
    "table": lambda: pa.table({"n": numbers()}),
    "nested": nested,
}
COPIED = {
    "bytes": lambda: [os.urandom(SIZE)],
    "bytearray": lambda: {"data": bytearray(SIZE), "array": numbers()},
}


def assert_equal(found, expected):
    assert type(found) is type(expected)
    if hasattr(expected, "equals"):
        assert found.equals(expected)
    else:
        np.testing.assert_equal(found, expected, strict=isinstance(expected, np.ndarray))


@pytest.mark.parametrize("kind", MAPPED | COPIED)
@pytest.mark.slow
def test_a_value_is_written_with_no_copy_and_read_with_none_that_its_type_can_do_without(files, kind):
    value = (MAPPED | COPIED)[kind]()
    values.decode(files.encode(value), files)  # for the imports
    text, writing = with_peak(files.encode, value)
    back, reading = with_peak(values.decode, text, files)
    assert_equal(back, value)
    assert writing < SIZE / 10 and reading - SIZE * (kind in COPIED) < SIZE / 10


@pytest.mark.parametrize("kind", MAPPED)
def test_the_file_is_a_pickle_that_any_reader_can_load(files, kind):
    (digest,) = encoded.stored_objects(files.encode(value := MAPPED[kind]()))
    assert_equal(pickle.loads(data := files(digest).read_bytes()), value)
    assert encoded.digest_of(data) == digest


@pytest.mark.parametrize("before", range(0, 64, 7))
@pytest.mark.parametrize("step", [1, 2])
def test_a_mapped_array_is_aligned_and_its_changes_are_its_own(files, before, step):
    array = np.arange(MAPPED_BYTES)[::step]
    text = files.encode((bytes(before), array, array, array + 1))
    _, first, same, second = values.decode(text, files)
    other = values.decode(text, files)[1]
    assert first is same and first.ctypes.data % 64 == second.ctypes.data % 64 == 0
    first += 5
    for unchanged in (first - 5, second - 1, other, values.decode(text, files)[1]):
        np.testing.assert_array_equal(unchanged, array)


def test_a_frame_can_be_changed_and_a_read_only_array_stays_so(files):
    array = numbers()
    array.flags.writeable = False
    text = files.encode([frame(), array])
    table, back = values.decode(text, files)
    table.loc[3, ["i", "f", "at"]] = 0, 0.0, pd.Timestamp(0)
    assert not back.flags.writeable and values.decode(text, files)[0].equals(frame())


def test_a_part_is_mapped_without_the_rest_and_is_its_own_too(files):
    text = files.encode({"a": numbers(), "b": numbers()})
    part, peak = with_peak(values.decode, text, files, ["b"], once=True)
    part[:] = 0
    assert peak < SIZE / 10
    np.testing.assert_array_equal(values.decode(text, files, ["b"], once=True), numbers())


def test_many_values_at_once_do_not_use_up_the_file_descriptors(files):
    text, before = files.encode(np.ones(MAPPED_BYTES, "u1")), len(os.listdir("/proc/self/fd"))
    loaded = [values.decode(text, files) for _ in range(300)]
    assert len(os.listdir("/proc/self/fd")) - before < 200 and all(each.all() for each in loaded)


@pytest.mark.parametrize(
    "make",
    [numbers, lambda: bytes(SIZE), lambda: [numbers() for _ in range(3)]],
    ids=["array", "bytes", "list"],
)
def test_a_value_is_hashed_once(files, monkeypatch, make):
    hashed = []

    def sha256():
        real = hashlib.sha256()
        return SimpleNamespace(
            update=lambda data: (hashed.append(len(data)), real.update(data)), hexdigest=real.hexdigest
        )

    for module in (spool, equality):
        monkeypatch.setattr(module, "hashlib", SimpleNamespace(sha256=sha256))
    text = files.encode(make())
    assert sum(hashed) == json.loads(text)[encoded.STORED]["size"]
    assert encoded.canonical(files.encode(make())) == encoded.canonical(text)
