"""The route that Prometheus scrapes. Everything is read from the engine at that moment.

No label holds the name of a Dispatch, a task or a worker, so series grow only with pools and schedules.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import accumulate

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from towline.resources.dispatch import DispatchPhase
from towline.version import VERSION
from towline_operator.core.model.metrics import Histogram, PoolMetrics, PoolSnapshot, Snapshot
from towline_operator.core.schedules.timekeeper import Reading, Timekeeper
from towline_operator.engine.engine import Engine

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_POOL = ("namespace", "pool")
_SCHEDULE = ("namespace", "schedule")

Labels = tuple[str, ...]


def route(leading: Callable[[], Engine | None], schedules: Timekeeper) -> web.RouteDef:
    """`leading` gives the engine, or None while this operator does not lead."""
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Collector(leading, schedules))

    async def scrape(_: web.Request) -> web.Response:
        async with engine.state_lock if (engine := leading()) else nullcontext():
            return web.Response(body=generate_latest(registry), headers={"Content-Type": _CONTENT_TYPE})

    return web.get("/metrics", scrape)


class _Collector(Collector):
    def __init__(self, leading: Callable[[], Engine | None], schedules: Timekeeper) -> None:
        self._leading, self._schedules = leading, schedules

    def collect(self) -> Iterator[Metric]:
        engine = self._leading()
        yield _gauge("build_info", "The operator's version.", ("version",), {(VERSION,): 1})
        yield _gauge("leader", "1 if this operator leads, and 0 if not.", (), {(): engine is not None})
        if engine:
            snapshot = engine.core.snapshot()
            pools: dict[Labels, PoolSnapshot] = snapshot.pools
            yield from _of_dispatches(snapshot)
            yield from _of_pools(pools)
            yield from _of_totals({key: each.totals for key, each in pools.items()})
            yield from _of_engine(engine, snapshot)
            yield from _of_schedules(
                {each.schedule[:2]: each for each in self._schedules.readings(time.time())}
            )


def _gauge(name: str, about: str, labels: Labels, values: dict[Labels, int]) -> Metric:
    family = GaugeMetricFamily(f"towline_{name}", about, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family


def _counter(name: str, about: str, labels: Labels, values: dict[Labels, int]) -> Metric:
    family = CounterMetricFamily(f"towline_{name}", about, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family


def _histogram(name: str, about: str, labels: Labels, values: dict[Labels, Histogram]) -> Metric:
    family = HistogramMetricFamily(f"towline_{name}", about, labels=labels)
    for key, each in values.items():
        buckets = zip((*map(str, each.bounds), "+Inf"), accumulate(each.counts), strict=True)
        family.add_metric(key, list(buckets), each.total)
    return family


def _of_dispatches(snapshot: Snapshot) -> Iterator[Metric]:
    unfinished: dict[Labels, int] = {
        (each,): snapshot.live[each] for each in DispatchPhase if not each.terminal
    }
    ended: dict[Labels, int] = {(each,): snapshot.finished[each] for each in DispatchPhase if each.terminal}
    yield _gauge("dispatches", "Dispatches that have not ended.", ("phase",), unfinished)
    yield _counter("dispatches_finished", "Dispatches that have ended.", ("phase",), ended)


def _of_pools(pools: dict[Labels, PoolSnapshot]) -> Iterator[Metric]:
    def gauge(name: str, about: str, of: Callable[[PoolSnapshot], int]) -> Metric:
        return _gauge(name, about, _POOL, {key: of(pool) for key, pool in pools.items()})

    yield gauge("pool_queued_tasks", "Tasks and items that wait for a slot.", lambda pool: pool.queued)
    yield gauge("pool_slots", "The slots of workers that are up.", lambda pool: pool.slots)
    yield gauge("pool_busy_slots", "Slots that hold a task.", lambda pool: pool.busy_slots)
    yield gauge("pool_max_workers", "The pool's maxWorkers.", lambda pool: pool.max_workers)
    yield gauge("pool_healthy", "0 while the pool's workers cannot start.", lambda pool: pool.healthy)
    workers = {(*key, state): count for key, pool in pools.items() for state, count in pool.workers.items()}
    yield _gauge("pool_workers", "Workers, by state.", (*_POOL, "state"), workers)


def _of_totals(meters: dict[Labels, PoolMetrics]) -> Iterator[Metric]:
    def seconds(name: str, about: str, of: Callable[[PoolMetrics], Histogram]) -> Metric:
        return _histogram(f"{name}_seconds", about, _POOL, {key: of(meter) for key, meter in meters.items()})

    def outcomes(name: str, about: str, of: Callable[[PoolMetrics], dict[str, int]]) -> Metric:
        counts = {(*key, outcome): n for key, meter in meters.items() for outcome, n in of(meter).items()}
        return _counter(name, about, (*_POOL, "outcome"), counts)

    yield seconds("task_wait", "From runnable to started, of attempts that have ended.", lambda m: m.waits)
    yield seconds("task_duration", "From an attempt's start to its end.", lambda m: m.durations)
    yield seconds("worker_startup", "From asking for a worker until it is ready.", lambda m: m.startups)
    yield outcomes("task_attempts", "Attempts that have ended.", lambda m: m.attempts)
    yield outcomes("steals", "Requests to a worker to give up a task that waits there.", lambda m: m.steals)
    lost = {key: meter.workers_lost for key, meter in meters.items()}
    yield _counter("workers_lost", "Workers that ended or fell silent without being retired.", _POOL, lost)


def _of_schedules(schedules: dict[Labels, Reading]) -> Iterator[Metric]:
    def gauge(name: str, about: str, of: Callable[[Reading], int]) -> Metric:
        return _gauge(
            f"schedule_{name}", about, _SCHEDULE, {key: of(each) for key, each in schedules.items()}
        )

    yield gauge("valid", "0 while its spec is invalid.", lambda s: s.is_valid)
    yield gauge(
        "late_seconds", "Since the oldest instant that waits for its run.", lambda s: int(s.late_seconds)
    )
    yield gauge(
        "consecutive_failures",
        "Runs that failed or were refused since one succeeded.",
        lambda s: s.status.consecutive_failures,
    )
    started = {key: each.status.started for key, each in schedules.items()}
    yield _counter("schedule_runs", "Instants that got a run.", _SCHEDULE, started)
    passed = {(*key, why): count for key, each in schedules.items() for why, count in each.status.passed_over}
    yield _counter("schedule_passed_over", "Instants that got no run.", (*_SCHEDULE, "reason"), passed)


def _of_engine(engine: Engine, snapshot: Snapshot) -> Iterator[Metric]:
    tracer = engine.tracer
    times: dict[Labels, Histogram] = {(kind,): meter.seconds for kind, meter in engine.writer.metrics.items()}
    failures: dict[Labels, int] = {(kind,): meter.failures for kind, meter in engine.writer.metrics.items()}
    yield _histogram("api_write_duration_seconds", "Writes to the API server.", ("kind",), times)
    yield _counter("api_write_failures", "Writes that failed or got no answer.", ("kind",), failures)
    yield _gauge(
        "api_writes_in_flight", "Writes of Nodes that await an answer.", (), {(): snapshot.writes_in_flight}
    )
    yield _gauge(
        "api_write_backlog", "Nodes that wait for their turn to be written.", (), {(): snapshot.write_backlog}
    )
    spans: dict[Labels, int] = {
        ("exported",): tracer.exported if tracer else 0,
        ("dropped",): tracer.dropped if tracer else 0,
    }
    yield _counter(
        "spans", "The operator's spans; an attempt and its stages count as one.", ("outcome",), spans
    )
