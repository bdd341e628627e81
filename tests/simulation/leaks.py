"""The one check that looks inside the core: once all has finished, it must keep nothing of any run."""


def assert_core_is_empty(world):
    state = world.operator.core.state
    assert not state.delegations and not state.unfinished
    assert not (state.throttles.by_key or state.throttles.in_use or state.throttles.unaccounted)
    assert not state.runs and not state.writes and not state.active_nodes and not state.idle_nodes
    for pool in state.pools.values():
        assert not (pool.queues or pool.runs or pool.unreported)
        assert len(pool.workers) == pool.spec.min_workers and not pool.private
        assert not any(worker.busy or worker.assigned.defined for worker in pool.workers.values())
    assert state.workers.keys() == world.pods.keys()
