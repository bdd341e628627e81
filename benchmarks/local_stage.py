"""The local engine in a process of its own, with workers that are up before a run, or arrive during one.

`towline run` can do neither, so this holds the same shell open and gives it one run after another.
"""

import asyncio
import multiprocessing
import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import uvloop
from benchmarks.stage import Meanwhile, Memory, Spec, Stage, Timed, finish
from tests.e2e.kubectl import resource, wait_until
from tests.integration.telemetry.receiver import Receiver

from towline.client.local import LocalBackend
from towline.client.run import Run, find_run
from towline.local.home import Home
from towline.manifest.submission import Submission
from towline.protocol import names, wire
from towline.resources.fields import format_time
from towline.store import files, layout
from towline_operator.core.model.events import Event, Key, PoolSeen, WorkerSaid
from towline_operator.local.pools import Sizing
from towline_operator.local.shell import LocalShell

_POOL = Key(layout.LOCAL_NAMESPACE, names.DEFAULT_POOL)


def _serve(uid: str, orders: Connection) -> None:
    shell, arrivals = LocalShell(Home(), uid, Sizing()), {}
    submit = shell.engine.submit

    def noting_arrivals(event: Event) -> None:
        if isinstance(event, WorkerSaid) and isinstance(event.messages[0], wire.Hello):
            arrivals.setdefault(event.worker.name, time.time())
        submit(event)

    async def obey() -> None:
        while True:
            while not await asyncio.to_thread(orders.poll, 0.1):
                await shell.records.follow_edits()
            match orders.recv():
                case "pool", spec:
                    submit(PoolSeen(_POOL, spec))
                case "run", run:
                    await shell.records.start_reporting(run)
                case "arrivals":
                    orders.send(arrivals)
                case _:
                    return

    shell.engine.submit = noting_arrivals
    uvloop.run(shell.serve(obey))


class LocalStage(Stage):
    def __init__(self) -> None:
        self._home, self._backend = Home(), LocalBackend()

    def _add(self, uid: str, spec: Spec) -> None:
        created = format_time(time.time())
        metadata = {"uid": uid, "name": uid, "namespace": _POOL.namespace, "creationTimestamp": created}
        self._home.add(metadata, spec, [])

    @contextmanager
    def pool(self, workers: int, slots: int = 1) -> Iterator[None]:
        self._slots, uid = slots, str(uuid.uuid4())
        self._add(uid, {})
        self._orders, theirs = multiprocessing.Pipe()
        self._engine = multiprocessing.get_context("spawn").Process(target=_serve, args=(uid, theirs))
        self._engine.start()
        try:
            self.grow(workers)
            wait_until(lambda: len(self.arrivals()) == workers, "the workers")
            yield
        finally:
            self._orders.send("stop")
            self._engine.join()

    @contextmanager
    def fresh_operator(self, traced: bool = False) -> Iterator[Callable[[], int]]:
        with Receiver() as receiver, mock.patch.dict(os.environ, receiver.env if traced else {}):
            yield lambda: sum("towline.attempt" in span.attributes for span in receiver.spans())

    def grow(self, workers: int) -> None:
        self._orders.send(("pool", {"minWorkers": workers, "maxWorkers": workers, "slots": self._slots}))

    def arrivals(self) -> dict[str, float]:
        self._orders.send("arrivals")
        return dict(self._orders.recv())

    def write_seconds(self) -> float:
        return 0.0

    @contextmanager
    def _started(self, spec: Spec) -> Iterator[Run[Any]]:
        uid, submission = str(uuid.uuid4()), Submission(resource("Dispatch", "bench", spec))
        with self._home.lock_run(uid):
            self._add(uid, submission.sendable_spec())
            for digest, path in submission.uploads.items():
                key = layout.key(_POOL.namespace, uid, "", layout.object_name(digest))
                files.link_or_copy(path, self._home.store / key)
            submission.close()
            self._orders.send(("run", uid))
            run = find_run(self._backend, uid)
            yield run
        run.delete()

    @contextmanager
    def timed(self, spec: Spec, meanwhile: Meanwhile | None = None) -> Iterator[Timed]:
        started = time.perf_counter()
        with self._started(spec) as run:
            yield Timed(run, finish(run, meanwhile), time.perf_counter() - started)

    def side_by_side(self, specs: list[Spec]) -> tuple[list[Any], float]:
        started = time.perf_counter()
        with ExitStack() as stack:
            runs = [stack.enter_context(self._started(spec)) for spec in specs]
            return [run.result() for run in runs], time.perf_counter() - started

    def operator_memory(self) -> Memory:
        return _memory(self._engine.pid)

    def agent_memory(self) -> Memory:
        agents = psutil.Process(self._engine.pid).children()
        return max((_memory(agent.pid) for agent in agents), key=lambda memory: memory.now)

    def workers_memory(self) -> int:
        return sum(
            each.memory_info().rss for each in psutil.Process(self._engine.pid).children(recursive=True)
        )


def _memory(pid: int | None) -> Memory:
    return Memory.in_status(Path(f"/proc/{pid}/status").read_text())
