"""Builds the agent's components, and runs the agent until it is time to exit."""

import asyncio
import gc
import logging
import os
import signal
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import aiohttp

from towline.store.mtime_checksums import MtimeChecksums
from towline_worker.agent.agent import Agent
from towline_worker.execution.activity import Components
from towline_worker.execution.counters import Counters
from towline_worker.image import foreign, pythons
from towline_worker.link import Link, WorkerRejected
from towline_worker.processes.cgroup import Cgroup
from towline_worker.processes.children import Children
from towline_worker.processes.manager import ProcessManager
from towline_worker.processes.memory_guard import guard_memory
from towline_worker.processes.span_export import SpanExport
from towline_worker.runner.directories import remove_directory
from towline_worker.settings import Settings
from towline_worker.storage.bundles import Bundles
from towline_worker.storage.cache import Cache
from towline_worker.storage.logs import Logs
from towline_worker.storage.neighbours import Neighbours, boot_id
from towline_worker.storage.sources import Sources
from towline_worker.storage.store import StoreClient

log = logging.getLogger(__name__)


def make_directory(settings: Settings) -> Path:
    """Create a new directory for the agent, since an earlier container may have left files in the volume."""
    settings.scratch.mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix="towline-", dir=settings.scratch))


async def serve(settings: Settings, directory: Path) -> int:
    """Run the worker, and return its exit status."""
    # Towline's own image has no account either for a UID that the cluster assigns.
    environment = foreign.with_home_and_user(settings.task_environment, directory / "home")
    # In a container no watchdog is needed, because all processes end with the first one. The runtime is used
    # only in containers, which may lack the shell that the watchdog needs.
    in_container = os.getpid() == 1 or settings.runtime is not None
    children = Children(pythons.choose(settings.runtime, environment), guarded=not in_container)
    try:
        # Transfers have their own timeouts. Connections are unlimited so that transfers never block the link.
        make_session = partial(
            aiohttp.ClientSession,
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=5),
            auto_decompress=False,
            skip_auto_headers=["Accept-Encoding", "Content-Type"],
        )
        async with (
            make_session(connector=aiohttp.TCPConnector(limit=0)) as session,
            # The operator is inside the cluster. Only buckets and users' URLs go through HTTPS_PROXY.
            make_session(
                connector=aiohttp.TCPConnector(limit=0), trust_env=True, cookie_jar=aiohttp.DummyCookieJar()
            ) as bucket_session,
        ):
            return await _run(_assemble(settings, directory, children, session, bucket_session))
    finally:
        children.close()
        remove_directory(directory)


def _assemble(
    settings: Settings,
    directory: Path,
    children: Children,
    session: aiohttp.ClientSession,
    bucket_session: aiohttp.ClientSession,
) -> Components:
    link, store = Link(settings, session), StoreClient(settings, session, bucket_session)
    neighbours = Neighbours(directory, settings.host)
    asyncio.get_running_loop().run_in_executor(None, neighbours.remove_dead)
    # A checksum holds for one engine or cluster, and until the host restarts: a cache is not synced to disk.
    checksums = MtimeChecksums(f"{settings.url} {boot_id()}")
    cache = Cache(directory / "cache", settings.cache_bytes, store, link.send, checksums, neighbours)
    return Components(
        settings=settings,
        directory=directory,
        session=session,
        outside_session=bucket_session,
        link=link,
        processes=ProcessManager(children, settings.slots, directory / "work", keep_spare=settings.is_reused),
        cache=cache,
        sources=Sources(directory / "downloads", cache, bucket_session),
        bundles=Bundles(directory / "code", cache),
        logs=Logs(settings, store, link),
        counters=Counters(link),
        cgroup=Cgroup(),
        spans=SpanExport(settings.task_environment, directory / "spans", children),
    )


async def _run(components: Components) -> int:
    agent, loop = Agent(components), asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, agent.drain)
    loop.add_signal_handler(signal.SIGINT, agent.abandon)
    if components.settings.watch_stdin:
        _watch_stdin(components.processes.retire_idle, agent.abandon)
    else:  # a local worker shares its cgroup with other programs
        components.memory_guard = asyncio.create_task(guard_memory(components.cgroup, components.processes))
    gc.freeze()

    async def link() -> None:
        await components.processes.wait_until_up()
        await components.link.run(agent)

    linked = asyncio.create_task(link())
    exiting = asyncio.create_task(agent.wait_for_exit())
    try:
        await asyncio.wait([linked, exiting], return_when=asyncio.FIRST_COMPLETED)
        if linked.done():
            linked.result()
        with suppress(TimeoutError):
            await asyncio.wait_for(components.link.flushed(), 1)
        return 0
    except WorkerRejected as rejection:
        log.error("Exiting: %s", rejection)
        return 1
    finally:
        components.processes.close()
        await components.spans.close()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _watch_stdin(on_data: Callable[[], None], on_close: Callable[[], None]) -> None:
    loop = asyncio.get_running_loop()

    def read() -> None:
        if os.read(0, 4096):
            on_data()
        else:
            loop.remove_reader(0)
            on_close()

    try:
        loop.add_reader(0, read)
    except OSError:  # stdin is a file or /dev/null, which counts as closed
        on_close()
