"""A fault in the core counts against the subject of the work that raised it, and against nobody else."""

import pytest
from tests.simulation.world import World, tasks

from towline_operator.core.jobs import attempts
from towline_operator.core.model.commands import DeleteWorker
from towline_operator.core.pools import autoscaler, specs, stealing, workers


def verdict_after(world):
    with pytest.raises(ZeroDivisionError) as raised:
        world.run_for(20)
    return world.operator.core.blame(raised.value)


def break_while_holding(innocent):
    def broken(state, *arguments, **options):
        run = state.runs[innocent.ref.uid]
        return run, 1 / 0

    return broken


@pytest.fixture
def busy():
    world = World()
    (pod,) = world.warm(1, slots=2)
    innocent = world.apply(tasks(1, 100))
    world.run_for(1)
    return world, pod, innocent


def test_a_fault_in_an_outcome_counts_against_its_dispatch(busy, monkeypatch):
    world, _, innocent = busy
    monkeypatch.setattr(attempts, "finished", break_while_holding(innocent))
    guilty = world.apply(tasks(1))
    assert verdict_after(world).dispatch == guilty.ref


def test_a_fault_in_a_workers_own_message_counts_against_that_worker(busy, monkeypatch):
    world, pod, innocent = busy
    monkeypatch.setattr(workers, "retire", break_while_holding(innocent))
    pod.sigterm()
    assert verdict_after(world) == DeleteWorker(pod.key, lost=True)


@pytest.mark.parametrize(("module", "name"), [(specs, "seen"), (autoscaler, "scale"), (stealing, "steal")])
def test_a_fault_in_a_pools_work_counts_against_no_dispatch(busy, monkeypatch, module, name):
    world, _, innocent = busy
    monkeypatch.setattr(module, name, break_while_holding(innocent))
    world.pool(maxWorkers=2)
    assert verdict_after(world) is None
