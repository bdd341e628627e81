"""Workflows that fail, hang and use memory, for the tests of debugging here and on a cluster."""

HANGS = """
import asyncio, ctypes, threading, time

def price(symbol):
    while symbol == "STUCK":
        time.sleep(0.05)  # waits for a quote
    return symbol.lower()

def native():
    ctypes.PyDLL(None).sleep(600)  # keeps the GIL

def fetch(event):
    event.wait()

def threads():
    helper = threading.Thread(target=fetch, args=[threading.Event()], name="fetcher", daemon=True)
    helper.start()
    helper.join()

async def waits():
    await asyncio.Event().wait()  # never set
"""
HANGING = {
    "source": HANGS,
    "tasks": [
        {"name": "price", "call": "price", "forEach": ["A", "STUCK", "B"], "args": [{"$item": "value"}]},
        {"name": "native", "call": "native"},
        {"name": "threads", "call": "threads"},
        {"name": "waits", "call": "waits"},
        {"name": "command", "command": ["sleep", "600"]},
        {"name": "later", "command": ["true"], "dependsOn": ["price"]},
    ],
}

QUOTES = """
import os
import towline

SCALE = 100

@towline.task(outputs={"rates": "rates.txt"})
def symbols(count):
    with open("rates.txt", "w") as file:
        file.write("1.25")
    return [(f"S{number}", number - 37, "x" * 200) for number in range(count)]

@towline.task(env={"DESK": "london"})
def price(quote):
    name, spread, _ = quote
    rate, desk = open("rates.txt").read(), os.environ["DESK"]
    print("pricing", name)
    return SCALE // spread

@towline.workflow
def quotes(count: int = 40):
    listed = symbols(count)
    return price.with_options(inputs={"rates.txt": towline.output(listed, "rates")}).map(listed)
"""
PDB_INPUT = "p name, spread, rate, desk, SCALE\nq\n"
PDB_OUTPUT = "('S37', 0, '1.25', 'london', 100)"

USES = """
import multiprocessing, os, signal, sys, time

def spend(mebibytes, seconds=0.0):
    held, until = bytearray(b"x") * (mebibytes << 20), time.process_time() + seconds
    while time.process_time() < until:
        pass
    time.sleep(0.01)
    return os.getpid()

def hold(barrier):
    held = bytearray(b"x") * (60 << 20)
    barrier.wait()
    time.sleep(1.5)

def forks():
    barrier = multiprocessing.Barrier(3)
    children = [multiprocessing.Process(target=hold, args=[barrier]) for _ in range(3)]
    [each.start() for each in children]
    [each.join() for each in children]

def flaky(task_metadata):
    spend(100 if task_metadata["attempt"] == 1 else 0)
    assert task_metadata["attempt"] > 1

def killed(name):
    held = bytearray(b"x") * (120 << 20)
    time.sleep(1)
    os.kill(os.getpid(), signal.SIGKILL)
"""


def _filling(mebibytes):
    return ["dd", "if=/dev/zero", "of=/dev/null", f"bs={mebibytes}M", "count=1"]


_STEPS = [
    {"name": "large", "call": "spend", "args": [200, 0.3]},
    {"name": "small", "call": "spend", "args": [0]},
    {"name": "large command", "command": _filling(200)},
    {"name": "smaller command", "command": _filling(100)},
    {"name": "forks", "call": "forks"},
    {"name": "flaky", "call": "flaky", "retries": {"onError": 1, "backoff": 0}},
    {"name": "items", "call": "spend", "forEach": [90, 0], "args": [{"$item": "value"}, 0.1]},
    {"name": "tiny", "call": "builtins:abs", "forEach": {"range": 300}, "args": [{"$item": "value"}]},
    {"name": "killed", "call": "killed", "forEach": ["ACME"], "args": [{"$item": "value"}]},
]
USING = {
    "source": USES,
    "tasks": [
        step | {"dependsOn": [each["name"] for each in _STEPS[:at][-1:]]} for at, step in enumerate(_STEPS)
    ],
}


def check_usage(statuses):
    """`statuses` are those of a run of `USING` on one slot."""
    usage = {name: status.get("usage") for name, status in statuses.items()}
    peak = {name: each["peakMemory"] >> 20 for name, each in usage.items() if each}
    assert statuses["small"]["result"] == statuses["large"]["result"], "they did not share a process"
    assert 200 < peak["large"] < 260 and usage["large"]["cpuSeconds"] >= 0.3
    assert peak["small"] < 60 and usage["small"]["cpuSeconds"] < 0.1
    assert 200 <= peak["large command"] < 260 and usage["large command"]["cpuSeconds"] > 0
    assert 100 <= peak["smaller command"] < 160
    assert 180 < peak["forks"] < 260
    assert statuses["flaky"]["history"][0]["usage"]["peakMemory"] >> 20 > 100 and peak["flaky"] < 60
    assert 90 < peak["items"] < 150 and usage["items"]["cpuSeconds"] >= 0.2
    assert 120 < peak["killed"] < 180
