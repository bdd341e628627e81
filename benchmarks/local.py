"""Measures Towline on this machine. docs/performance.md has the method.

The local engine runs in a thread here, since `towline run` can neither warm workers up nor add some mid-run.
"""

import asyncio
import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import uvloop
from benchmarks import balance, rounds
from benchmarks.rounds import Timed, finish
from tests.e2e.kubectl import wait_until

from towline import names, wire
from towline.client.local import LocalBackend
from towline.client.run import Run, find_run
from towline.home import Home
from towline.resources.fields import format_time
from towline.store import layout
from towline_operator.core.events import Event, Key, PoolSeen, WorkerSaid
from towline_operator.local.pools import Sizing
from towline_operator.local.shell import LocalShell

_POOL = Key(layout.LOCAL_NAMESPACE, names.DEFAULT_POOL)


class LocalBench:
    def __init__(self) -> None:
        self._home = Home()
        self._arrivals: dict[str, float] = {}

    def _add(self, uid: str, spec: dict[str, Any]) -> None:
        created = format_time(time.time())
        metadata = {"uid": uid, "name": uid, "namespace": _POOL.namespace, "creationTimestamp": created}
        self._home.add(metadata, spec, [])

    @contextmanager
    def pool(self, workers: int, slots: int = 1) -> Iterator[None]:
        self._slots, self._arrivals, uid = slots, {}, str(uuid.uuid4())
        self._add(uid, {})
        self._shell = shell = LocalShell(Home(), uid, Sizing())
        submit, over = shell.engine.submit, []
        loop: Future[asyncio.AbstractEventLoop] = Future()

        def noting_arrivals(event: Event) -> None:
            if isinstance(event, WorkerSaid) and isinstance(event.messages[0], wire.Hello):
                self._arrivals.setdefault(event.worker.name, time.time())
            submit(event)

        async def until_over() -> None:
            loop.set_result(asyncio.get_running_loop())
            while not over:
                await shell.records.follow_edits()
                await asyncio.sleep(0.1)

        shell.engine.submit = noting_arrivals
        with ThreadPoolExecutor(1) as thread:
            serving = thread.submit(uvloop.run, shell.serve(until_over))
            try:
                self._loop = loop.result(timeout=60)
                self.grow(workers)
                wait_until(lambda: len(self._arrivals) == workers, "the workers")
                yield
            finally:
                over.append(True)
                serving.result()

    def grow(self, workers: int) -> None:
        spec = {"minWorkers": workers, "maxWorkers": workers, "slots": self._slots}
        self._loop.call_soon_threadsafe(self._shell.engine.submit, PoolSeen(_POOL, spec))

    def arrivals(self) -> dict[str, float]:
        return self._arrivals

    def write_seconds(self) -> float:
        return 0.0

    @contextmanager
    def timed(
        self, spec: dict[str, Any], meanwhile: Callable[[Run[Any]], None] | None = None
    ) -> Iterator[Timed]:
        uid, started = str(uuid.uuid4()), time.perf_counter()
        with self._home.lock_run(uid):
            self._add(uid, spec)
            asyncio.run_coroutine_threadsafe(self._shell.records.take_up(uid), self._loop).result()
            run = find_run(LocalBackend(), uid)
            yield Timed(run, finish(run, meanwhile), time.perf_counter() - started)


def main() -> None:
    chosen = rounds.choose(__doc__, balance.WORKLOADS, default=list(balance.WORKLOADS))
    with tempfile.TemporaryDirectory(prefix="towline-") as home:
        os.environ["TOWLINE_HOME"] = home
        rounds.measure(LocalBench(), *chosen)


if __name__ == "__main__":
    main()
