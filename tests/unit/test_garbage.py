"""Beside a large graph, the engine never scans the whole heap, and it makes up for that afterwards."""

import gc
import weakref
from types import SimpleNamespace

import pytest

from towline_operator.engine import garbage


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture
def clock(monkeypatch):
    clock, thresholds = SimpleNamespace(now=1.0), gc.get_threshold()
    monkeypatch.setattr(garbage, "time", SimpleNamespace(monotonic=lambda: clock.now))
    yield clock
    gc.unfreeze()
    gc.set_threshold(*thresholds)


@pytest.mark.parametrize(("seconds", "is_large"), [(11, False), (3601, True)])
def test_what_survived_beside_a_large_graph_is_collected_only_later(clock, seconds, is_large):
    collector = garbage.Collector()
    with collector:
        collector.update(is_large=True)
        cycle = Cycle()
        gc.collect(0)
        found = weakref.ref(cycle)
        del cycle
        clock.now += 1
        collector.update(is_large=False)  # the graph is compiled, and has few nodes yet
        gc.collect()
        assert found()
        clock.now += seconds
        collector.update(is_large=is_large)
        assert not found()
