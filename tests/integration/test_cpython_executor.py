"""CPython's own tests of executors, from Debian's libpython3.11-testsuite, with a WorkerPoolExecutor.

Those that cannot apply are the ones that docs/joblib-and-dask.md lists.
"""

import importlib
import multiprocessing
import re
import sys
import unittest
from concurrent.futures import Executor
from pathlib import Path
from pickle import UnpicklingError

import pytest
from tests.integration.shell import ROOT
from tests.programs import give_up

import towline

SUITE = Path("/usr/lib/python3.11/test/test_concurrent_futures.py")
# These leave their executor as it was, so they share one. Its spare slots take the sleeps that they leave.
SHARING = ["ExecutorTest", "ProcessPoolExecutorTest", "WaitTests", "AsCompletedTests"]
CLASSES = [
    *SHARING,
    "InitializerMixin",
    "FailingInitializerMixin",
    "ExecutorShutdownTest",
    "ExecutorDeadlockTest",
]
# Some tests run a script that takes the executor from `concurrent.futures`, and reads what a call prints.
PRELUDE = """
import atexit, concurrent.futures, sys, towline
sys.path.insert(0, {folder!r})
import test_concurrent_futures
sys.modules["test.test_concurrent_futures"] = test_concurrent_futures

def LocalExecutor(max_workers):
    executor = towline.WorkerPoolExecutor(max_workers, local=True)
    if {prints}:
        atexit.register(lambda run: print(run.logs("calls")), executor.run)
    return executor

concurrent.futures.LocalExecutor = LocalExecutor
"""


class LocalExecutor(towline.WorkerPoolExecutor):
    def __init__(self, max_workers, mp_context=None, **options):
        super().__init__(max_workers, local=True, **options)

    @property
    def _broken(self):
        return self._session.broken


def names_of_tests():
    """Read from the text, since importing the suite takes a folder on `sys.path`."""
    bodies = dict(re.findall(r"(?ms)^class (\w+)(.*?)(?=^\S)", SUITE.read_text()))
    return [f"{name}.{test}" for name in CLASSES for test in re.findall(r"def (test_\w+)", bodies[name])]


def left_out():
    section = (ROOT / "docs/joblib-and-dask.md").read_text().partition("## Conformance tests")[2]
    rows = re.findall(r"(?m)^\| `(\w+)` \| ([^|]+) \|", section)
    return {f"{name}.{test}" for name, tests in rows for test in re.findall(r"`(\w+)`", tests)}


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    if not SUITE.exists():
        give_up("this needs Debian's libpython3.11-testsuite")
    folder = tmp_path_factory.mktemp("suite")
    (folder / SUITE.name).symlink_to(SUITE)  # its package, `test`, would hide this Python's own
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOWLINE_HOME", str(tmp_path_factory.mktemp("home")))
        patch.syspath_prepend(folder)
        module = importlib.import_module(SUITE.stem)
        run_python = module.assert_python_ok

        def run_after_prelude(option, script):
            prelude = PRELUDE.format(folder=str(folder), prints="sleep_and_print" in script)
            return run_python(option, prelude + script)

        patch.setattr(module.futures.process, "_RemoteTraceback", towline.RemoteTraceback)
        module.assert_python_ok = run_after_prelude
        yield module
        del sys.modules[SUITE.stem]


@pytest.fixture(scope="module")
def shared(suite):
    executor = LocalExecutor(8)
    executor.submit(suite.mul, 1, 1).result()
    yield executor
    executor.shutdown()


def test_the_docs_leave_out_only_tests_that_exist(suite):
    assert left_out() < set(names_of_tests())


@pytest.mark.parametrize(
    "name", [n for n in names_of_tests() if n not in left_out()] if SUITE.exists() else []
)
def test_cpython(name, suite, request):
    kind, method = name.split(".")

    class Fixture(suite.ExecutorMixin):
        executor_type = LocalExecutor

        def get_context(self):
            return multiprocessing.get_context("spawn")

        def setUp(self):
            if kind in SHARING and "shutdown" not in method:
                self.executor = request.getfixturevalue("shared")
            elif kind == "ExecutorDeadlockTest" or "interpreter" in method or "gh83386" in method:
                self.executor = Executor()  # the test starts its own
            else:
                super().setUp()
                self.addCleanup(self.executor.shutdown)

        def tearDown(self):
            pass

    # A worker can import the suite's class, but not this subclass.
    members = {"_test_traceback": suite.ProcessPoolExecutorTest._test_traceback}
    case = type(kind, (getattr(suite, kind), Fixture, unittest.TestCase), members)
    case(method).debug()


@pytest.mark.parametrize(
    ("kind", "error"), [("ErrorAtUnpickle", UnpicklingError), ("ExitAtUnpickle", SystemExit)]
)
def test_a_value_that_cannot_be_unpickled_fails_only_its_call(kind, error, suite, shared):
    """In place of the tests that expect a broken pool."""
    bad = getattr(suite, kind)
    with suite.support.captured_stderr():  # the suite's class replaces `sys.stderr`
        for future in shared.submit(id, bad()), shared.submit(suite._return_instance, bad):
            assert type(future.exception(timeout=60)) is error
    assert shared.submit(abs, -1).result() == 1
