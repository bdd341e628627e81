"""Towline beside Dask, Ray and Parsl, and beside DBOS and Temporal, on this machine."""

import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks import specs
from benchmarks.peers import work
from benchmarks.rounds import Figures, check
from benchmarks.stage import Spec, Stage

PEERS = tuple(os.environ.get("PEERS", "Dask Ray Parsl").split())
_DURABLE = ("DBOS", "Temporal")
_PROGRAMS = Path(work.__file__).parent
_ENVIRONMENT = Path(os.environ.get("PEERS_VENV", Path(sys.prefix, "peers")))
_SERVER = _ENVIRONMENT / "temporal"
_TEST_CLUSTER = Path("/var/tmp/testcluster/control.pid")
_ALONE = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


@functools.cache
def peers_python() -> str:
    """Installs them on first use."""
    python = _ENVIRONMENT / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", _ENVIRONMENT], check=True)
    install = [python, "-m", "pip", "install", "--quiet", "--requirement", _PROGRAMS / "requirements.txt"]
    subprocess.run(install, check=True)
    return str(python)


def _alone(*command: str) -> tuple[str, float]:
    """A command's output and seconds. It can reach no network, and leaves no process behind."""
    if _TEST_CLUSTER.exists():
        raise SystemExit("the peers must not run beside the test cluster; run `make cluster-down`")
    variables = {
        "PATH": os.pathsep.join([str(_ENVIRONMENT / "bin"), str(_SERVER / "bin"), os.environ["PATH"]]),
        "PYTHONPATH": str(_PROGRAMS),
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    as_root = ["--map-root-user"] if os.geteuid() else []
    with tempfile.TemporaryDirectory(prefix="peer-") as scratch:
        started = time.perf_counter()
        done = subprocess.run(
            [*_ALONE, *as_root, "sh", "-c", 'ip link set lo up && exec "$@"', "-", *command],
            cwd=scratch,
            env=os.environ | variables | {"RAY_TMPDIR": scratch},
            capture_output=True,
            text=True,
            check=False,
        )
        seconds = time.perf_counter() - started
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr[-3000:]}")
    return done.stdout, seconds


def _run_peer(peer: str, *workloads: str) -> tuple[str, float]:
    if peer == "Temporal" and not (_SERVER / "bin" / "temporal").exists():
        subprocess.run(
            ["micromamba", "create", "-yq", "-p", _SERVER, "-c", "conda-forge", "temporalio-cli"], check=True
        )
    return _alone(peers_python(), str(_PROGRAMS / f"on_{peer.lower()}.py"), *workloads)


def peer_seconds(peer: str, *workloads: str) -> dict[str, float]:
    return dict(json.loads(_run_peer(peer, *workloads)[0].splitlines()[-1]))


def _seconds(
    stage: Stage, workload: str, spec: Spec, answer: object, peers: Sequence[str] = PEERS
) -> dict[str, float]:
    """Like the peers, Towline first runs 200 tasks that are not timed."""
    with stage.pool(workers=2):
        with stage.timed(specs.fan_out(200)):
            pass
        with stage.timed(spec) as timed:
            started, found = time.perf_counter(), timed.result
            if found is None:  # there are many leaves
                found = [json.loads(task.status.result or "") for task in timed.run.tasks()]
            seconds = {"Towline": timed.seconds + time.perf_counter() - started}
            check(found, answer)
    for peer in peers:
        seconds[peer] = peer_seconds(peer, workload)[workload]
    return seconds


def _figures(seconds: dict[str, float], unit: str, shown: Callable[[float], float]) -> Figures:
    figures = {f"{name}, {unit}": shown(each) for name, each in seconds.items()}
    peers = (name for name in seconds if name != "Towline")
    return figures | {f"times as fast as {peer}": seconds[peer] / seconds["Towline"] for peer in peers}


def fan_out(stage: Stage, peers: Sequence[str] = PEERS) -> Figures:
    seconds = _seconds(stage, "fan-out", specs.fan_out(), list(range(1, work.FAN_OUT + 1)), peers)
    return _figures(seconds, "tasks/s", lambda each: work.FAN_OUT / each)


def map_items(stage: Stage) -> Figures:
    seconds = _seconds(stage, "map", specs.map_items(), list(range(1, work.MAP + 1)))
    return _figures(seconds, "items/s", lambda each: work.MAP / each)


def chain(stage: Stage, peers: Sequence[str] = PEERS) -> Figures:
    seconds = _seconds(stage, "chain", specs.chain(), work.CHAIN, peers)
    return _figures(seconds, "ms a hop", lambda each: 1000 * each / work.CHAIN)


def start(_: Stage) -> Figures:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        manifest = {"apiVersion": "towline.dev/v1alpha1", "kind": "Dispatch", "metadata": {"name": "three"}}
        json.dump(manifest | {"spec": specs.chain(3)}, file)
        file.flush()
        output, ours = _alone(str(Path(sys.executable).with_name("towline")), "run", file.name)
    check(output, "3\n")
    dask = _run_peer("Dask", "start")[1]
    return {"Towline, s": ours, "Dask, s": dask, "share of Dask's time": ours / dask}


def second_run(_: Stage) -> Figures:
    """`workflow.run()` of two tasks, again and again in one program."""
    first, second, *later, paused = json.loads(_alone(sys.executable, str(_PROGRAMS.parent / "again.py"))[0])
    return {
        "first, ms": first,
        "second, ms": second,
        "later ones, ms": statistics.median(later),
        "after a pause, ms": paused,
    }


WORKLOADS: dict[str, Callable[[Stage], Figures]] = {
    "fan-out": fan_out,
    "map": map_items,
    "chain": chain,
    "durable-fan-out": functools.partial(fan_out, peers=_DURABLE),
    "durable-chain": functools.partial(chain, peers=_DURABLE),
    "second-run": second_run,
    "start": start,
}
