"""The joblib back end, on real local workers."""

import itertools
import multiprocessing
import os
import signal
import threading
import time

import joblib
import pytest
from joblib import Parallel, delayed
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import GridSearchCV
from tests.integration.shell import ROOT, Shell

import towline
import towline.joblib


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOWLINE_HOME", str(tmp_path_factory.mktemp("home")))
        with towline.WorkerPoolExecutor(max_workers=3, local=True) as pool:
            yield pool


@pytest.fixture(autouse=True)
def backend(pool):
    with joblib.parallel_config(backend="towline"):
        yield


@pytest.fixture
def hold(tmp_path):
    """A function that returns its argument once `hold.release` is called."""

    def hold(number):
        (tmp_path / f"started-{number}").touch()
        while not (tmp_path / "go").exists():
            time.sleep(0.01)
        return number

    hold.release = (tmp_path / "go").touch
    yield hold
    hold.release()


@pytest.mark.parametrize("options", [{}, {"batch_size": 7}, {"n_jobs": 2, "pre_dispatch": "all"}], ids=str)
def test_results_come_in_order(options):
    calls = (delayed(lambda number, function: number * function)(each, function=2) for each in range(100))
    assert Parallel(**options)(calls) == list(range(0, 200, 2))


@pytest.mark.parametrize(("n_jobs", "is_here"), [(None, False), (2, False), (-3, False), (1, True)])
def test_calls_run_on_workers_unless_n_jobs_is_one(n_jobs, is_here):
    assert (Parallel(n_jobs)([delayed(os.getpid)()]) == [os.getpid()]) is is_here


def test_a_negative_n_jobs_counts_from_max_workers():
    assert [joblib.effective_n_jobs(each) for each in (None, -1, -2, 8)] == [3, 3, 2, 8]
    with pytest.raises(ValueError, match="n_jobs must not be 0"):
        Parallel(0)([])


def test_a_nested_loop_runs_in_threads_of_its_worker():
    def outer():
        return set(Parallel(2)(delayed(os.getpid)() for _ in range(4))) == {os.getpid()}

    assert Parallel()(delayed(outer)() for _ in range(4)) == [True] * 4


def test_an_unordered_generator_yields_results_as_they_come(hold):
    results = Parallel(return_as="generator_unordered")([delayed(hold)(1), delayed(abs)(2)])
    assert next(results) == 2
    hold.release()
    assert list(results) == [1]


def test_an_endless_input_is_read_only_as_needed():
    results = Parallel(return_as="generator")(map(delayed(abs), itertools.count()))
    assert list(itertools.islice(results, 20)) == list(range(20))
    with pytest.warns(UserWarning, match="adjusting the input task iterator"):
        results.close()


def test_an_error_cancels_the_calls_that_wait_and_the_loop_can_be_used_again(hold, tmp_path):
    with Parallel(batch_size=7, pre_dispatch="all") as parallel:
        with pytest.raises(ValueError, match="invalid literal"):
            parallel([delayed(int)("ten"), *map(delayed(hold), range(20))])
        hold.release()
        assert parallel(map(delayed(abs), range(20))) == list(range(20))
    assert len(list(tmp_path.glob("started-*"))) < 20


def test_an_error_leaves_the_calls_of_another_loop_alone(hold):
    failing = Parallel(return_as="generator")([delayed(int)("ten")])
    other = Parallel(return_as="generator")(map(delayed(hold), range(6)))
    with pytest.raises(ValueError, match="invalid literal"):
        list(failing)
    hold.release()
    assert list(other) == list(range(6))


def test_a_late_argument_that_cannot_be_pickled_ends_the_loop():
    with pytest.raises(Exception, match="pickle"):
        Parallel()(map(delayed(id), [*range(30), threading.Lock()]))


def test_a_timeout_is_raised(hold):
    with pytest.raises(multiprocessing.TimeoutError):
        Parallel(timeout=0.01)([delayed(hold)(1)])


KILLED = """
import os, pathlib, signal, sys, warnings
import joblib, towline.futures, towline.joblib

here, filters = pathlib.Path.cwd(), list(warnings.filters)

def square(number):
    with open(here / "calls", "a") as calls:
        print(number, file=calls)
    return number * number

with towline.WorkerPoolExecutor(max_workers=1, local=True, name="loop"):
    loop = joblib.Parallel(backend="towline", return_as="generator", batch_size=int(sys.argv[1]))
    total = 0
    for result in loop(map(joblib.delayed(square), range(40))):
        total += result
        if result == 100 and sys.argv[1] == "2":
            os.kill(os.getpid(), signal.SIGKILL)
    print(total)
    assert warnings.filters == filters, "scikit-learn sends these with each call"
"""


def test_a_killed_program_repeats_no_finished_call_though_its_batches_differ(tmp_path):
    shell = Shell(tmp_path)
    program = shell.write("program.py", KILLED)
    shell.python(program, 2, status=-signal.SIGKILL)
    assert shell.python(program, 3).stdout == "20540\n"
    calls = list(map(int, (shell.folder / "calls").read_text().split()))
    assert [calls.count(number) for number in range(11)] == [1] * 11


def test_a_grid_search_that_is_made_again_takes_its_recorded_fits():
    def fit_times():
        search = GridSearchCV(DummyClassifier(), {"strategy": ["prior", "most_frequent"]}, cv=2)
        with towline.WorkerPoolExecutor(max_workers=1, local=True, name="search"):
            return list(search.fit([[0]] * 4, [0, 1] * 2).cv_results_["mean_fit_time"])

    assert fit_times() == fit_times()  # fits that ran again would not take the same nanoseconds


def test_without_an_executor_the_cluster_is_used(tmp_path):
    script = "import joblib, towline.joblib; joblib.Parallel(backend='towline')([joblib.delayed(abs)(1)])"
    assert "kubeconfig" in Shell(tmp_path).python("-c", script, status=1).stderr.splitlines()[-1]


def test_a_missing_joblib_is_named(tmp_path):
    script = "import sys; sys.modules['joblib'] = None; import towline.joblib"
    assert "towline.joblib needs joblib" in Shell(tmp_path).python("-c", script, status=1).stderr


def test_the_grid_search_example_gives_its_result(tmp_path):
    printed = Shell(tmp_path).python(ROOT / "examples/grid_search.py").stdout.strip()
    assert f"| `python examples/grid_search.py` | `{printed}` |" in (ROOT / "examples/README.md").read_text()
