"""The agent keeps within its pod's memory and disk, and reaches a bucket through a proxy."""

import sys

import pytest
from aiohttp import web

from towline.protocol import limits, wire
from towline_worker.settings import read_settings

LIMIT = 1024 * limits.MIB
HOG = "import pathlib, sys, time; held = b'x' * (120 << 20); print('last words'); {}; time.sleep(600)"


async def test_the_largest_task_is_killed_before_the_limit_and_its_neighbour_goes_on(
    operator, tmp_path, gate
):
    (tmp_path / "memory.max").write_text(str(LIMIT))
    (tmp_path / "memory.stat").write_text(f"anon 1 active_file {LIMIT // 4} inactive_file {LIMIT // 4}")
    (current := tmp_path / "memory.current").write_text(str(LIMIT))  # half of which is page cache
    # As the kernel would, the count falls when the hog has gone.
    program = f"""
import functools, pathlib
from towline_worker import __main__
from towline_worker.agent import main
from towline_worker.processes.process import Process
kill = Process.kill_for_memory
Process.kill_for_memory = lambda self: pathlib.Path({str(current)!r}).write_text("0") and kill(self)
main.Cgroup = functools.partial(main.Cgroup, pathlib.Path({str(tmp_path)!r}))
__main__.main()
"""
    await operator.start_agent(program=("-c", program), TOWLINE_SLOTS=2, TOWLINE_WATCH_STDIN="")
    await operator.define()
    neighbour = await operator.assign(command=gate.command)
    grow = f"pathlib.Path({str(current)!r}).write_text('{LIMIT * 3 // 2 - limits.MIB}')"
    hog = await operator.outcome(await operator.assign(command=[sys.executable, "-uc", HOG.format(grow)]))
    assert hog.failure.reason == "OutOfMemory" and "limit is 1,024 MiB" in hog.failure.message
    assert any(b"last words" in data for data in operator.objects.values())
    gate.open()
    assert (await operator.outcome(neighbour)).failure is None
    operator.agent.kill()


async def test_only_a_bucket_is_reached_through_the_proxy(operator):
    proxied = []

    async def proxy(request):
        proxied.append((request.method, request.host, len(await request.read()) > 5000))
        return web.Response()

    runner = web.ServerRunner(web.Server(proxy))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    operator.locate = lambda dispatch, name: f"http://127.0.0.1:1/{name}"
    await operator.start_agent(
        http_proxy=f"http://127.0.0.1:{runner.addresses[0][1]}", no_proxy="", NO_PROXY=""
    )
    await operator.define()
    outcome = await operator.outcome(await operator.assign("builtins:format", "", "10000"))
    await runner.cleanup()
    assert outcome.failure is None and proxied == [("PUT", "127.0.0.1", True)]


@pytest.mark.parametrize(
    ("variables", "mebibytes"),
    [
        ({}, 2048),
        ({wire.DISK_BYTES_VARIABLE: "0"}, 2048),
        ({wire.DISK_BYTES_VARIABLE: str(limits.GIB)}, 512),
        ({wire.DISK_BYTES_VARIABLE: str(100 * limits.GIB)}, 2048),
        ({wire.DISK_BYTES_VARIABLE: str(limits.GIB), wire.CACHE_BYTES_VARIABLE: str(limits.MIB)}, 1),
    ],
)
def test_the_cache_takes_at_most_half_of_the_pods_ephemeral_storage(variables, mebibytes):
    settings = read_settings({wire.URL_VARIABLE: "http://127.0.0.1:1"} | variables)
    assert settings.cache_bytes == mebibytes * limits.MIB
