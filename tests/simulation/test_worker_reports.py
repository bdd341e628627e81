"""What the operator keeps of a worker's reports, and what it says when no worker fits."""

import pytest
from tests.simulation.world import task

from towline.protocol import limits, wire


def test_the_list_of_a_workers_cached_objects_is_bounded(world, monkeypatch):
    monkeypatch.setattr(limits, "CACHED_OBJECTS", 5)
    (pod,) = world.warm(1)
    (worker,) = world.operator.core.state.workers.values()
    pod.say(wire.Cached(added=["x" * 1000]))
    for start in range(0, 30, 3):
        pod.say(wire.Cached(added=[str(number) for number in range(start, start + 3)]))
    pod.say(wire.Cached(added=["new"], removed=["0"]))
    world.run_for(1)
    assert worker.health.cached == {"1", "2", "3", "4", "new"}


@pytest.mark.parametrize(
    ("resources", "advice"),
    [({"custom": {"licence": 1}}, "set 'licence' in the pool's capacity"), ({"cpu": 999}, "isolation: pod")],
)
def test_the_advice_for_a_missing_resource_fits_its_kind(world, resources, advice):
    world.warm(1)
    dispatch = world.apply([task("a", fields={"resources": resources})])
    world.finish(dispatch)
    assert dispatch.status.error.message.endswith(advice)
