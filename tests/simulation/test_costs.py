"""Guards speed with counts: writes for a task, messages for an item, and the core's calls for an event."""

import sys
from unittest import mock

import pytest
from tests.simulation.crowd import Crowd, Replay

from towline_operator.core.inputs import definitions

MOST_CALLS = 400


def task(name, **fields):
    return {"name": name, "call": "sim:work", **fields}


def separate(count):
    return {"tasks": [task(f"t{number}") for number in range(count)]}


def items(count):
    return {"tasks": [task("items", forEach={"range": count})]}


def chain(count):
    return {"tasks": [task(f"t{n}", dependsOn=[f"t{n - 1}"] if n else []) for n in range(count)]}


def writes(crowd):
    return sum(crowd.counts[kind] for kind in ("WriteNode", "WriteDispatch", "WritePool", "ProtectWorker"))


class Counting(Crowd):
    """Counts each call of a function, built-in ones too, and each turn of a generator, inside the core."""

    def step(self, happened):
        def count(_, event, __):
            self.counts["calls"] += event in ("call", "c_call")

        sys.setprofile(count)
        try:
            return self.core.step(self.now, happened)
        finally:
            sys.setprofile(None)


def calls_per_event(workers, *specs):
    crowd = Counting(workers, seconds=0.01)
    crowd.run(separate(1))  # the models are built on first use
    crowd.run(*specs)
    return crowd.counts["calls"] / crowd.counts["events"]


@pytest.mark.parametrize("spec", [separate(500), chain(500)], ids=["separate", "chain"])
def test_a_short_task_costs_one_write_and_four_messages(spec):
    crowd = Crowd(2, seconds=0.0002)
    crowd.run(spec)
    assert writes(crowd) <= 1.05 * 500
    assert (
        crowd.counts["messages"] <= 4.05 * 500
    )  # its definition, Assign, Finished, and at most one Recorded


def test_a_hop_of_a_chain_costs_one_frame_to_one_worker():
    crowd = Crowd(2, seconds=0.0002)
    crowd.run(chain(500))
    assert crowd.counts["Send"] <= 1.05 * 500


@pytest.mark.parametrize("spec", [separate(50), chain(50)], ids=["separate", "chain"])
def test_the_definition_of_a_task_is_built_once(spec):
    with mock.patch.object(definitions, "of_task", wraps=definitions.of_task) as of_task:
        Crowd(1, seconds=0.0002).run(spec)
    assert of_task.call_count == 50


def test_short_tasks_run_between_long_ones_so_that_their_writes_come_in_no_burst():
    long = [task(f"long{n}", expectedDuration="1s") for n in range(40)]
    short = [task(f"short{n}", expectedDuration="0.01s", dependsOn=[f"long{n // 10}"]) for n in range(400)]
    last = task("last", expectedDuration="1s", dependsOn=[each["name"] for each in short])
    work = (40 + 4) / 4 + 1
    assert Replay(4, rate=100).makespan([*long, *short, last]) < work + 1  # all the writes take 4.4 s


def test_many_short_tasks_do_not_delay_the_longest_path():
    short = [task(f"short{n}", expectedDuration="0.01s", dependsOn=["first"]) for n in range(400)]
    path = [task("first", expectedDuration="1s"), task("long", expectedDuration="9s", dependsOn=["first"])]
    assert Replay(2, rate=1000).makespan([*short, *path]) < 10.2


def test_a_long_task_costs_at_most_four_writes():
    crowd = Crowd(4, seconds=10)
    crowd.run(separate(20))
    assert crowd.counts["WriteNode"] <= 4 * 20


def test_a_hundred_short_items_cost_less_than_a_write_and_each_two_messages():
    crowd = Crowd(2, seconds=0.0002)
    crowd.run(items(3000))
    assert writes(crowd) <= 3000 / 100
    assert crowd.counts["messages"] <= 2.05 * 3000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("few", "many"),
    [
        ((4, separate(40)), (4, separate(400))),
        ((10, items(200)), (100, items(2000))),
        ((4, *[chain(3)] * 10), (4, *[chain(3)] * 100)),
    ],
    ids=["tasks", "workers", "dispatches"],
)
def test_an_event_costs_the_core_no_more_when_there_is_more_of_anything(few, many):
    usual = calls_per_event(*few)
    assert usual <= MOST_CALLS
    assert calls_per_event(*many) <= 1.3 * usual


@pytest.mark.slow
@pytest.mark.parametrize("slots", [1, 4])
def test_tasks_that_all_need_different_resources_cost_no_more_each_when_there_are_more(slots):
    def calls_per_task(count):
        crowd = Counting(2, seconds=0.01, slots=slots, capacity={"cpu": 4, "memory": 8e9})
        needs = ({"cpu": 0.5 + 3 * n / count, "memory": 10**9 + n} for n in range(count))
        crowd.run({"tasks": [task(f"t{n}", resources=each) for n, each in enumerate(needs)]})
        return crowd.counts["calls"] / count

    assert calls_per_task(1000) <= 1.2 * calls_per_task(100)


class Longest(Counting):
    """Keeps the most calls that one step has made."""

    most = 0

    def step(self, happened):
        before = self.counts["calls"]
        done = super().step(happened)
        self.most = max(self.most, self.counts["calls"] - before)
        return done


def after_one(count):
    return {"tasks": [task("first"), *(task(f"t{n}", dependsOn=["first"]) for n in range(count))]}


@pytest.mark.slow
@pytest.mark.parametrize("shape", [separate, after_one])
def test_no_step_does_more_than_a_few_calls_for_each_task_of_a_large_graph(shape):
    def longest(count):
        crowd = Longest(2, seconds=0.0002)
        crowd.run(separate(1))
        crowd.most = 0
        crowd.run(shape(count))
        return crowd.most

    assert longest(1600) - longest(600) <= 6 * 1000  # building and releasing one takes over 100


@pytest.mark.parametrize(("others", "deepest"), [([], 512), ([chain(300)], 32)])
@pytest.mark.slow
def test_a_worker_queues_fewer_batchable_jobs_while_another_run_uses_its_pool(others, deepest):
    class Deepest(Crowd):
        most = 0

        def step(self, happened):
            done = super().step(happened)
            if len(self.core.state.runs) > len(others):
                self.most = max([self.most, *(each.load for each in self.core.state.workers.values())])
            return done

    crowd = Deepest(2, seconds=0.00002)
    crowd.run(*others, items(4000))
    assert crowd.most == 1 + deepest


@pytest.mark.parametrize(("others", "most"), [([], 48), ([chain(100)], 8)])
@pytest.mark.slow
def test_a_backlog_has_fewer_writes_in_flight_while_another_run_waits_for_its_own(others, most):
    class Backlogged(Crowd):
        most = 0

        def step(self, happened):
            done = super().step(happened)
            runs = list(self.core.state.runs.values())
            if len(runs) > len(others) and runs[-1].unrecorded < 1000:
                self.most = max(self.most, runs[-1].writes.nodes_in_flight)
            return done

    crowd = Backlogged(4, seconds=0.0002)
    crowd.run(*others, separate(1200))
    assert crowd.most == most


@pytest.mark.slow
def test_two_runs_that_each_have_a_backlog_of_awaited_writes_use_all_the_room():
    class SlowServer(Crowd):
        most = 0

        def write_seconds(self):
            return 0.1

        def step(self, happened):
            done = super().step(happened)
            runs = self.core.state.runs.values()
            if len(runs) == 2 and all(run.writes.awaited_nodes for run in runs):
                self.most = max(self.most, sum(run.writes.nodes_in_flight for run in runs))
            return done

    pairs = {"tasks": separate(400)["tasks"] + [task(f"c{n}", dependsOn=[f"t{n}"]) for n in range(400)]}
    crowd = SlowServer(4, seconds=0.01)
    crowd.run(pairs, pairs)
    assert crowd.most == 48
