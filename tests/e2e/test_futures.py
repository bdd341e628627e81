"""`WorkerPoolExecutor` and late uploads on the cluster."""

import importlib
import itertools
import os
import time

import pytest
from tests import adaptive_search

import towline as sdk  # `towline` is the fixture that runs the command line
from towline.protocol import open_items

pytestmark = pytest.mark.usefixtures("kubeconfig")


def test_a_killed_search_finishes_after_a_restart_of_the_operator_and_repeats_no_call(kubectl, operator):
    kubectl.pool(maxWorkers=2)
    adaptive_search.kill_halfway()
    operator.restart()
    adaptive_search.finish()
    run = sdk.get_run("adaptive-search")
    assert (run.status().phase, run.status().items.total) == ("Succeeded", adaptive_search.CALLS)
    assert list(adaptive_search.evaluations(run).values()) == [1] * adaptive_search.CALLS


def test_calls_go_on_through_a_restart_of_the_operator_and_none_runs_twice(kubectl, operator):
    kubectl.pool(minWorkers=1, maxWorkers=1)

    def step(number):
        print(f"evaluating {number}")
        time.sleep(0.02)
        return number + 1

    with sdk.WorkerPoolExecutor() as pool:
        chain = [pool.submit(step, 0)]
        chain[0].result()
        for _ in range(99):
            chain.append(pool.submit(step, chain[-1]))
        operator.restart()
        assert chain[-1].result(120) == 100
    assert list(adaptive_search.evaluations(pool.run).values()) == [1] * 100


def test_late_code_and_data_reach_workers_and_a_reader_of_the_run_can_add_none(
    kubectl, tmp_path, monkeypatch
):
    kubectl.pool(minWorkers=2, maxWorkers=2)
    (tmp_path / "late_steps.py").write_text("def size(path):\n    return len(open(path).read())\n")
    (data := tmp_path / "data.txt").write_text("abc")
    monkeypatch.syspath_prepend(tmp_path)
    size = importlib.import_module("late_steps").size

    def timed(seconds):
        return time.time(), time.sleep(seconds), time.time()

    with sdk.WorkerPoolExecutor(1) as pool:
        assert list(pool.map(abs, range(-3000, 0))) == list(range(3000, 0, -1))
        assert pool.submit(len, pool.submit(bytes.hex, os.urandom(100_000))).result() == 200_000
        assert pool.with_options(inputs={"in.txt": data}).submit(size, "in.txt").result() == 3
        spans = sorted(pool.map(timed, [0.1] * 6))
        assert all(earlier[2] <= later[0] for earlier, later in itertools.pairwise(spans))

        reader = sdk.get_run(pool.run.name)
        body = open_items.encode(open_items.Add("calls", 0, [open_items.Item("1")]))
        with pytest.raises(sdk.Forbidden, match="clientToken"):
            reader.backend.post(reader.snapshot, open_items.ADD_ROUTE, body, "a guess")
    assert pool.run.status().phase == "Succeeded"

    run = sdk.workflow(lambda: None, name="open", open=True).submit()
    run.add(sdk.task(size, inputs={"in.txt": data}), "in.txt")
    run.close()
    assert run.result(120) == 3
