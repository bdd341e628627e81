"""`forEach: {open: true}`, whose items a client adds while the run lasts."""

import pytest
from tests.simulation.chaos import run_seed
from tests.simulation.item_client import TASK, ItemClient
from tests.simulation.world import task

from towline.graph import compile_graph
from towline.resources.problems import Invalid
from towline_operator.core.runs import open_items


def under_faults(seed):
    clients = []

    def submit(world):
        rng = world.random
        seconds, count = rng.choice([(0.0005, 600), (0.02, 100), (0.7, 15)])
        options = rng.choice([{}, {}, {"parallelism": 2}, {"fails": 1}])
        fields = rng.choice(
            [{}, {"retries": {"onError": 1, "backoff": 0.1}}, {"throttle": {"concurrency": 3}}]
        )
        clients.append(
            ItemClient(world, count, seconds, cancels=rng.choice([0, 0.3]), fields=fields, **options)
        )

    run_seed(seed, submit)
    for client in clients:
        client.check()


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 25))]
)
def test_each_item_has_one_outcome_under_random_faults(seed):
    under_faults(seed)


def test_the_checks_notice_an_item_that_is_added_twice(monkeypatch):
    add = open_items.add

    def again(state, event):
        event.start = open_items.progress_of(state, event.uid, event.task, running=False).total
        add(state, event)

    monkeypatch.setattr(open_items, "add", again)
    with pytest.raises(AssertionError, match="another's value"):
        under_faults(0)


def test_a_run_is_cancelled_a_minute_after_its_client_has_gone(world):
    client = ItemClient(world, 3, 1000, clientTimeout="1m")
    world.run_for(200)
    client.is_gone = True
    world.run_for(55)
    assert not client.dispatch.finished
    world.finish(client.dispatch, limit=10)
    status = client.dispatch.status
    assert (status.phase, status.message) == ("Cancelled", "its client was gone for 60s")


def test_the_operators_own_absence_does_not_count_against_a_client(world):
    client = ItemClient(world, 3, 200, clientTimeout="1m")
    world.run_for(10)
    world.stop_operator()
    world.run_for(100)
    world.start_operator()
    world.finish(client.dispatch)
    assert client.dispatch.status.phase == "Succeeded"


def test_an_item_that_waits_on_a_worker_can_be_cancelled_and_one_that_runs_cannot(world):
    world.warm(1)
    client = ItemClient(world, 4, 10)
    world.run_for(2)
    client.cancel(range(4))
    world.finish(client.dispatch)
    assert [client.outcomes[index].phase for index in range(4)] == ["Succeeded", *["Cancelled"] * 3]
    assert len(world.attempts) == 1


@pytest.mark.parametrize("seconds", [0.0005, 0.03])
def test_parallelism_bounds_the_items_that_run_and_still_lets_them_queue_on_workers(world, seconds):
    pods = world.warm(4)
    client, deepest = ItemClient(world, 500, seconds, parallelism=2), 0
    while not client.dispatch.finished:
        world.run_for(0.005)
        deepest = max(deepest, *(len(pod.queued) for pod in pods))
    attempts = world.attempts
    assert max(sum(b.started <= a.started < b.ended for b in attempts) for a in attempts) == 2
    assert deepest >= 1


def test_a_restarted_operator_reads_nothing_from_before_the_oldest_unfinished_item(world):
    world.warm(2)
    client = ItemClient(world, 300)
    client.closes = False
    world.run_until(lambda: len(client.outcomes) == 300)
    world.stop_operator()
    kept = world.store.objects.copy()
    newest = client.dispatch.node(TASK).items.segment  # the checkers read this one at each write
    world.store.objects = {key: data for key, data in kept.items() if key.endswith(newest)}
    world.start_operator()
    world.run_for(3)
    world.store.objects.update(kept)
    client.count, client.closes = 310, True
    world.finish(client.dispatch)
    client.check()
    assert client.dispatch.status.items.finished == len(world.attempts) == 310


def test_a_worker_of_the_earlier_protocol_gets_no_item(world):
    world.protocol = 1
    client = ItemClient(world, 1)
    world.run_until(lambda: (status := client.dispatch.node(TASK)) and status.phase.terminal)
    assert not world.attempts and "upgrade Towline" in client.dispatch.node(TASK).message


@pytest.mark.parametrize(
    ("spec", "others", "problem"),
    [
        ({}, [], "needs a Dispatch with open: true"),
        ({"open": True}, [task("next", fields={"forEach": {"$each": TASK}})], "whose forEach is open"),
    ],
)
def test_an_open_for_each_that_cannot_work_is_refused(spec, others, problem):
    with pytest.raises(Invalid, match=problem):
        compile_graph(spec | {"tasks": [task(TASK, fields={"forEach": {"open": True}}), *others]})
