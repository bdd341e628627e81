"""The Dask scheduler, on real local workers."""

import operator
import os
import signal
import time

import dask
import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.task_spec import Alias, DataNode, List, Task, TaskRef
from dask.utils_test import GetFunctionTestMixin
from tests.integration.shell import ROOT, Shell

import towline

get = towline.dask.get


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOWLINE_HOME", str(tmp_path_factory.mktemp("home")))
        with towline.WorkerPoolExecutor(max_workers=2, local=True) as pool:
            yield pool


pytestmark = pytest.mark.usefixtures("pool")


class TestDasksOwnTests(GetFunctionTestMixin):
    get = staticmethod(get)


def test_tasks_run_on_workers():
    assert dask.delayed(os.getpid)().compute(scheduler=get) != os.getpid()


def test_task_specs_aliases_and_data_nodes_mean_what_they_do_in_dask():
    graph = {
        "text": DataNode("text", "ten"),
        ("ten", 0): Task(("ten", 0), int, "a", base=16),
        "alias": Alias("alias", ("ten", 0)),
        "both": Task("both", dict, pair=List(TaskRef("alias"), Task(None, len, TaskRef("text"))), raw="text"),
        "unwanted": Task("unwanted", operator.truediv, 1, 0),
    }
    keys = ["both", ["alias", "text", "both"], []]
    assert get(graph, keys) == dask.get(graph, keys)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ({"a": (abs, "b"), "b": (abs, "a")}, "has a cycle through 'a'"),
        ({"a": Task("a", abs, TaskRef("b"))}, "'a' needs 'b', which is not in the graph"),
    ],
)
def test_a_broken_graph_is_refused(graph, message):
    with pytest.raises(ValueError, match=message):
        get(graph, "a")


def test_arrays_and_bags_are_computed_together_and_persisted():
    numbers = np.arange(36.0).reshape(6, 6)
    array = da.from_array(numbers, chunks=3).persist(scheduler=get)
    total = db.from_sequence(range(10), npartitions=2).map(lambda number: number * 2).sum()
    product, total = dask.compute((array + 1) @ array.T - array.mean(axis=0), total, scheduler=get)
    np.testing.assert_allclose(product, (numbers + 1) @ numbers.T - numbers.mean(axis=0))
    assert total == 90


def test_a_data_frame_is_shuffled_without_a_shared_disk(tmp_path):
    frame = pd.DataFrame({"key": list("abcd") * 6, "value": range(24)})
    with dask.config.set(temporary_directory=str(tmp_path / "missing")):
        medians = dd.from_pandas(frame, npartitions=3).groupby("key").value.median().compute(scheduler=get)
    assert medians.to_dict() == frame.groupby("key").value.median().to_dict()


def test_a_bag_that_shuffles_on_disk_is_refused_with_the_setting_that_works():
    def by_length():
        return db.from_sequence(["a", "bb", "c"], npartitions=2).groupby(len).compute(scheduler=get)

    with pytest.raises(towline.InvalidWorkflow, match=r'"dataframe\.shuffle\.method": "tasks"'):
        by_length()
    with dask.config.set({"dataframe.shuffle.method": "tasks"}):
        assert sorted(by_length()) == [(1, ["a", "c"]), (2, ["bb"])]


def test_an_intermediate_value_is_never_loaded_here(tmp_path):
    def note(folder, _):
        (folder / str(os.getpid())).touch()
        return 1

    class Witness:
        def __reduce__(self):
            return note, (tmp_path, bytes(1_000_000))

    parts = [dask.delayed(lambda: Witness())() for _ in range(2)]
    assert dask.delayed(sum)(parts).compute(scheduler=get) == 2
    loaders = os.listdir(tmp_path)
    assert loaders and str(os.getpid()) not in loaders


def test_the_first_error_is_raised_and_the_tasks_that_wait_are_cancelled(pool, tmp_path):
    def hold(number):
        (tmp_path / f"started-{number}").touch()
        while not (tmp_path / "go").exists():
            time.sleep(0.01)

    tasks = [dask.delayed(int)("ten"), *map(dask.delayed(hold), range(20))]
    try:
        with pytest.raises(ValueError, match="invalid literal"):
            dask.delayed(list)(tasks).compute(scheduler=get)
    finally:
        (tmp_path / "go").touch()
    assert list(pool.map(abs, range(20))) == list(range(20))  # these queue behind whatever is left
    assert len(list(tmp_path.glob("started-*"))) < 20


KILLED = """
import os, pathlib, signal, sys, time
import dask, dask.array as da, towline

here = pathlib.Path.cwd()

def note(name):
    with open(here / "calls", "a") as calls:
        print(name, file=calls)

def draw():
    note("draw")
    return os.urandom(8).hex()

def mix(*blocks):
    note("mix")
    return sum(blocks)

def finish(draws, array):
    note("finish")
    if (here / "pid").exists():
        os.kill(int((here / "pid").read_text()), signal.SIGKILL)
    return len(set(draws)), int(array.sum())

if sys.argv[1] == "first":
    (here / "pid").write_text(str(os.getpid()))
with towline.WorkerPoolExecutor(max_workers=1, local=True, name="graph"):
    arrays = [da.arange(start, start + 4, chunks=2).cumsum(axis=0) for start in range(3)]
    mixed = da.map_blocks(mix, *arrays, meta=arrays[0]._meta) + 1
    draws = [dask.delayed(draw)() for _ in range(3)]  # each has a random key
    print(dask.delayed(finish)(draws, mixed).compute(scheduler=towline.dask.get))
"""


def test_a_killed_program_repeats_no_task_though_its_keys_and_hashes_differ(tmp_path):
    shell = Shell(tmp_path)
    program = shell.write("program.py", KILLED)
    shell.python(program, "first", env={"PYTHONHASHSEED": "1"}, status=-signal.SIGKILL)
    (shell.folder / "pid").unlink()
    assert shell.python(program, "second", env={"PYTHONHASHSEED": "2"}).stdout == "(3, 64)\n"
    calls = (shell.folder / "calls").read_text().split()
    assert (calls.count("draw"), calls.count("mix")) == (3, 2)


def test_without_an_executor_the_cluster_is_used(tmp_path):
    script = "import towline; towline.dask.get({'a': (abs, 1)}, 'a')"
    assert "kubeconfig" in Shell(tmp_path).python("-c", script, status=1).stderr.splitlines()[-1]


def test_a_missing_dask_is_named_only_when_it_is_used(tmp_path):
    script = "import sys; sys.modules['dask'] = None; from towline import *; import towline; towline.dask"
    assert "towline.dask needs Dask" in Shell(tmp_path).python("-c", script, status=1).stderr


def test_the_group_by_example_gives_its_result(tmp_path):
    printed = Shell(tmp_path).python(ROOT / "examples/group_by.py").stdout.strip()
    assert f"| `python examples/group_by.py` | `{printed}` |" in (ROOT / "examples/README.md").read_text()
