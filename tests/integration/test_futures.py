"""`WorkerPoolExecutor` on real local workers, and what open runs take after their start."""

import asyncio
import concurrent.futures as futures
import functools
import importlib
import json
import os
import sys
import threading
import time
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import psutil
import pytest
from tests import adaptive_search
from tests.integration.shell import Shell
from tests.waiting import wait_until

import towline
from towline.client.local import LocalBackend
from towline.futures import WorkerPoolExecutor, current_executor, session
from towline.protocol import open_items


@pytest.fixture(scope="module", autouse=True)
def home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOWLINE_HOME", str(path := tmp_path_factory.mktemp("home")))
        yield path


@pytest.fixture(scope="module")
def pool(home):
    executor = WorkerPoolExecutor(2, local=True)
    yield executor
    executor.shutdown(cancel_futures=True)


@pytest.fixture
def gate(tmp_path):
    """A function that waits on a worker until its `open` is called here."""
    path = str(tmp_path / "gate")

    def wait(value=None):
        while not os.path.exists(path):
            time.sleep(0.01)
        return value

    yield wait, Path(path).touch
    Path(path).touch()


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes and imports a module of the user's."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(name, text):
        (tmp_path / f"{name}.py").write_text(text)
        monkeypatch.delitem(sys.modules, name, raising=False)
        importlib.invalidate_caches()
        return importlib.import_module(name)

    return write


def objects(home, pool):
    return list(home.glob(f"store/v1/local/{pool.run.snapshot.uid}/objects/*"))


def test_many_calls_give_their_results_and_are_written_in_batches(pool, home):
    before = len(objects(home, pool))
    made = [pool.submit(lambda x: x + 1, x) for x in range(3000)]
    assert sum(each.result() for each in futures.as_completed(made)) == sum(range(1, 3001))
    assert len(objects(home, pool)) - before < 1000


def test_a_call_sees_its_closure_as_it_was_at_submit(pool):
    factor, seen = 2, [1]

    def scale(x, *, plus=0):
        return x * factor + sum(seen) + plus

    first = pool.submit(scale, 10)
    factor = 3
    second = pool.submit(scale, 10, plus=100)
    seen.append(5)
    assert [first.result(), second.result(), pool.submit(scale, 10).result()] == [21, 131, 36]


def test_a_large_variable_that_changes_between_rounds_is_sent_again(pool):
    weights = bytearray(9_000_000)

    def first():
        return weights[0]

    assert {each.result() for each in [pool.submit(first) for _ in range(30)]} == {0}
    weights[0] = 7
    assert pool.submit(first).result() == 7


def test_each_call_gets_a_fresh_copy_of_a_callable_object(pool):
    assert [pool.submit([1, 2].pop).result() for _ in range(4)] == [2] * 4
    assert pool.submit(functools.partial(divmod, 7), 2).result() == (3, 1)


def test_a_failure_is_the_business_of_its_own_future(pool):
    def fail():
        raise KeyError("missing")

    error = pool.submit(fail).exception()
    assert (type(error), error.args) == (KeyError, ("missing",))
    assert __file__ in str(error.__cause__) and 'raise KeyError("missing")' in str(error.__cause__)
    assert isinstance(pool.submit(os._exit, 3).exception(), BrokenProcessPool)
    assert "cannot pickle" in str(pool.submit(id, threading.Lock()).exception())
    assert "cannot be pickled" in str(pool.submit(threading.Lock).exception())
    assert "timeout" in str(pool.with_options(timeout=0.1).submit(time.sleep, 60).exception())
    assert pool.submit(abs, -1).result() == 1


def test_a_future_is_an_argument_at_any_depth_and_its_value_stays_in_the_store(pool, monkeypatch):
    fetched, fetch = [], LocalBackend.fetch
    monkeypatch.setattr(LocalBackend, "fetch", lambda *args: fetched.append(path := fetch(*args)) or path)
    large, small = pool.submit(bytes, 500_000), pool.submit(abs, -2)
    total = pool.submit(lambda a, b: len(a[1][0]) * b[0], {1: (large,)}, b=[small])
    assert total.result() == 1_000_000
    assert not any(path.stat().st_size >= 500_000 for path in fetched)
    assert large.result() == bytes(500_000) and fetched


def test_a_failure_reaches_the_end_of_a_long_chain_of_futures(pool, gate):
    last = first = pool.submit(divmod, 1, pool.submit(gate[0], 0))
    for _ in range(1200):
        last = pool.submit(abs, last)
    gate[1]()
    assert isinstance(last.exception(), ZeroDivisionError) and last.exception() is first.exception()


def test_a_shared_large_argument_is_stored_once_and_again_when_it_changes(pool, home):
    data = bytearray(os.urandom(700_000))
    made = [pool.submit(lambda data, at: data[at], data, at) for at in range(20)]
    expected, data[0] = list(data[:20]), data[0] ^ 1
    assert [each.result() for each in made] == expected
    assert pool.submit(lambda data: data[0], data).result() == data[0]
    assert sum(700_000 <= path.stat().st_size < 701_000 for path in objects(home, pool)) == 2


def test_a_call_can_be_cancelled_until_it_starts_also_from_a_callback(pool, gate, tmp_path):
    running = [pool.submit(gate[0]) for _ in range(2)]
    wait_until(lambda: all(each.running() for each in running))
    waiting = [pool.submit(os.mkdir, str(tmp_path / f"ran{n}")) for n in range(8)]
    dependent = pool.submit(abs, waiting[0])
    wait_until(lambda: pool.run.status().items.total - pool.run.status().items.finished == 10)
    waiting[0].add_done_callback(lambda _: waiting[1].cancel())
    assert waiting[0].cancel()
    wait_until(waiting[1].cancelled)
    assert [each.cancel() for each in running + waiting] == [False] * 2 + [True] * 8
    assert not futures.wait([*waiting, dependent], 30).not_done and dependent.cancelled()
    gate[1]()
    assert pool.submit(len, running).result() == 2 and not list(tmp_path.glob("ran*"))


def test_submit_waits_while_too_much_is_outstanding(pool, gate, monkeypatch):
    monkeypatch.setattr(session, "MOST_CALLS", 10)
    made = []
    submitter = threading.Thread(target=lambda: made.extend(pool.submit(gate[0], n) for n in range(30)))
    submitter.start()
    wait_until(lambda: len(made) >= 10 and made[0].running() and made[1].running())
    assert len(made) == 10
    gate[1]()
    submitter.join()
    assert [each.result() for each in made] == list(range(30))


def test_asyncio_runs_calls_in_it(pool):
    async def main():
        return await asyncio.gather(
            *(asyncio.get_running_loop().run_in_executor(pool, abs, -n) for n in (1, 2))
        )

    assert asyncio.run(main()) == [1, 2]


def test_a_view_has_its_own_options_and_files_and_shares_futures(pool, tmp_path):
    (path := tmp_path / "note.txt").write_text("hello")
    with pool.with_options(env={"END": "!"}, inputs={"in.txt": path}) as view:
        assert current_executor() is view
        text = view.submit(lambda: Path("in.txt").read_text() + os.environ["END"])
    assert current_executor() is None and pool.submit(str.upper, text).result() == "HELLO!"
    flaky = towline.task(
        lambda task_metadata: 1 / (task_metadata["attempt"] - 1), retries={"on_error": 1, "backoff": 0}
    )
    assert pool.submit(flaky).result() == 1
    with pytest.raises(TypeError, match="gang"):
        pool.with_options(gang=2)


def test_options_that_no_worker_can_meet_fail_only_their_own_calls(pool):
    view = pool.with_options(resources={"custom": {"licence": 1}})
    assert all("licence" in str(view.submit(abs, 1).exception(60)) for _ in range(2))
    assert pool.submit(abs, -1).result() == 1


def test_a_cached_call_runs_once(pool):
    view = pool.with_options(cache=True)
    first, again, other = (view.submit(lambda _: os.urandom(8).hex(), n).result() for n in (1, 1, 2))
    assert first == again != other


def test_a_module_that_is_imported_later_travels_with_its_classes(pool, module):
    shapes = module("late_shapes", "class Box:\n    side = 3\n\ndef area(box):\n    return box.side ** 2\n")
    assert pool.submit(getattr, shapes.Box(), "side").result() == 3
    assert pool.submit(shapes.area, box=pool.submit(shapes.Box)).result() == 9


def test_the_key_that_readers_have_adds_no_call(pool):
    reader = towline.get_run(pool.run.name, local=True)
    body = open_items.encode(open_items.Add("calls", 0, [open_items.Item("1")]))
    for token in ("", reader.snapshot.status.access.key, reader.backend.spec(reader.snapshot)["clientToken"]):
        with pytest.raises(towline.Forbidden, match="clientToken"):
            reader.backend.post(reader.snapshot, open_items.ADD_ROUTE, body, token)


def test_an_initializer_sets_a_scripts_globals_and_calls_finish_before_the_program_exits(tmp_path):
    shell = Shell(tmp_path)
    script = """
        from dataclasses import dataclass
        from towline.futures import WorkerPoolExecutor

        BASE = None

        @dataclass
        class Sum:
            value: int

        def load(base):
            global BASE
            BASE = base

        def add(given):
            return Sum(BASE + given.value)

        pool = WorkerPoolExecutor(1, local=True, initializer=load, initargs=(40,))
        pool.submit(add, Sum(2)).add_done_callback(lambda done: print(done.result() == Sum(42)))
    """
    assert shell.python(shell.write("program.py", script)).stdout == "True\n"
    assert shell.statuses()["calls"]["phase"] == "Succeeded"
    assert "start that again" in shell.towline("retry", "--local", "@latest", status=2).stderr


def test_ctrl_c_waits_for_no_call_and_cancels_an_unnamed_run():
    with pytest.raises(KeyboardInterrupt), WorkerPoolExecutor(1, local=True) as pool:
        wait_until(pool.submit(time.sleep, 3600).running)
        raise KeyboardInterrupt
    assert pool.run.status().phase == "Cancelled"


def test_a_cancelled_run_breaks_the_executor(gate):
    with WorkerPoolExecutor(1, local=True) as pool:
        waiting = pool.submit(gate[0])
        pool.run.cancel()
        assert "cancelled" in str(waiting.exception(60))
        with pytest.raises(BrokenProcessPool):
            pool.submit(abs, 1)


def test_a_killed_search_goes_on_and_repeats_no_call():
    adaptive_search.kill_halfway("--local")
    adaptive_search.finish("--local")
    run = towline.get_run("adaptive-search", local=True)
    assert (run.status().phase, run.status().items.total) == ("Succeeded", adaptive_search.CALLS)
    assert list(adaptive_search.evaluations(run).values()) == [1] * adaptive_search.CALLS


def test_the_nth_equal_call_takes_the_nth_outcome_also_after_the_engine_was_killed(gate, module):
    def start():
        pool = WorkerPoolExecutor(1, local=True, name="draws")
        return pool, [pool.submit(os.urandom, 8000) for _ in range(2)]

    first, draws = start()
    drawn = [each.result() for each in draws]
    assert drawn[0] != drawn[1]
    assert first.submit(module("edited", "def version():\n    return 1\n").version).result() == 1
    held = first.submit(gate[0], "joined")
    wait_until(held.running)

    second, draws = start()
    joined = second.submit(gate[0], "joined")
    edited = second.submit(module("edited", "def version():\n    return 22\n").version)
    gate[1]()
    assert "another program" in str(held.exception(60))
    assert (joined.result(), edited.result(), [each.result() for each in draws]) == ("joined", 22, drawn)
    wait_until(lambda: second.run.status().items.finished == 5)
    assert second.run.status().items.total == 5

    (engine,) = (each for each in psutil.Process().children() if second.run.snapshot.uid in each.cmdline())
    engine.kill()
    wait_until(lambda: second.run.status().phase.terminal)
    third, draws = start()
    with third:
        assert third.submit(bytes.hex, draws[1]).result() == drawn[1].hex()
        assert third.submit(os.urandom, 8000).result() not in drawn
    assert (third.run.name, third.run.status().items.total) == ("draws-2", 2)


def test_an_open_run_takes_modules_files_and_large_arguments_and_is_read_only_once(
    module, tmp_path, monkeypatch
):
    run = towline.workflow(lambda: None, name="open", open=True, local=True, workers=1).submit()
    steps = module("late_steps", "def size(path, data):\n    return len(open(path).read()) + len(data)\n")
    (path := tmp_path / "data.txt").write_text("abc")
    total = run.add(towline.task(steps.size, inputs={"in": path}), "in", bytes(600_000))
    towline.get_run(run.name, local=True).add(towline.task(abs), -1)
    with monkeypatch.context() as patch:
        patch.delattr(LocalBackend, "nodes")
        for _ in range(3):
            total = run.add(towline.task(abs), total)
    (shell := Shell(tmp_path)).write("in.txt", "from a manifest")
    node = {"task": "cat", "definition": {"command": ["cat", "in"], "inputs": {"in": "file:in.txt"}}}
    shell.write(
        "node.json",
        json.dumps(
            {"apiVersion": "towline.dev/v1alpha1", "kind": "Node", "metadata": {"name": "cat"}, "spec": node}
        ),
    )
    shell.towline("add", "--local", run.name, "node.json", env={"TOWLINE_HOME": os.environ["TOWLINE_HOME"]})
    run.close()
    assert run.wait(60).phase == "Succeeded"
    assert (run.task_result("abs"), run.task_result("abs-4")) == (1, 600_003)
    assert run.task_result("cat") == "from a manifest"


def test_a_forked_child_can_neither_use_nor_end_its_parents_executor(tmp_path):
    script = """
        import os, signal, sys, time, towline

        with towline.WorkerPoolExecutor(1, local=True) as pool:
            assert pool.submit(len, bytes(10_000)).result() == 10_000
            waiting = pool.submit(abs, pool.submit(lambda: time.sleep(0.3) or -1))
            if not (child := os.fork()):
                signal.alarm(20)
                assert not waiting.cancel()
                try:
                    pool.submit(abs, -1)
                except RuntimeError as error:
                    print(error)
                sys.exit()
            assert os.waitpid(child, 0)[1] == 0
            assert pool.submit(max, *range(20_000)).result() + waiting.result() == 20_000
    """
    shell = Shell(tmp_path)
    assert "the process that made it" in shell.python(shell.write("main.py", script)).stdout
