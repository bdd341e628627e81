"""Timeouts, cancellation and crashes."""

import json
import signal

import psutil
import pytest
from tests.integration.worker.scripted import DISPATCH, is_alive
from tests.waiting import until

from towline.protocol import names, wire

STUBBORN = """
    import os, signal, subprocess, time

    def daemon():
        script = "trap '' TERM; sleep 600 >/dev/null & echo $!"
        return int(subprocess.check_output(["sh", "-c", script], start_new_session=True))

    def hang():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        print(os.getpid(), daemon())
        time.sleep(600)
"""

RECORDING = """
    import os, signal, time
    from towline.executors import Executor

    class Recording(Executor):
        def setup(self, task_metadata):
            print("setup", task_metadata["resource_name"])

        def cancel(self, task_metadata):
            print("cancel", task_metadata["resource_name"])

        def teardown(self, task_metadata):
            print("teardown", task_metadata["resource_name"])

    def hang(deaf=False):
        if deaf:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        print("hanging")
        time.sleep(600)
"""


async def start_hanging(operator):
    await operator.define(STUBBORN)
    assignment = await operator.assign("hang")
    return assignment, [int(pid) for pid in (await until(operator.log)).split()]


async def test_a_timeout_ends_the_task_and_shows_where_it_was(linked):
    await linked.define("import time\ndef wait(): time.sleep(600)")
    await linked.run("os:getpid")
    failure = await linked.failure("wait", timeout=0.5)
    assert (failure.reason, failure.message) == ("Timeout", "it ran for longer than its timeout of 0.5s")
    assert "time.sleep(600)" in failure.traceback
    assert await linked.run("builtins:abs", -1, timeout=30) == 1


async def test_cancelling_kills_the_whole_tree_even_if_it_ignores_sigterm(operator):
    await operator.start_agent(TOWLINE_GRACE_SECONDS=0.2)
    assignment, pids = await start_hanging(operator)
    await operator.send(wire.Cancel([assignment]))
    assert (await operator.outcome(assignment)).failure.reason == "Cancelled"
    await until(lambda: not any(map(psutil.pid_exists, pids)))  # not even as zombies


async def test_a_cancelled_command_gets_sigterm_and_time_to_act_on_it(linked):
    await linked.define()
    script = "trap 'sleep 0.2; echo saved >&2; exit' TERM; echo ready >&2; sleep 600 & wait"
    assignment = await linked.assign(command=["sh", "-c", script])
    await until(linked.log)
    await linked.send(wire.Cancel([assignment]))
    await linked.outcome(assignment)
    assert linked.log() == "ready\nsaved\n"


async def test_a_task_that_is_cancelled_as_it_starts_still_ends(linked):
    await linked.define()
    task = wire.DefineTask(DISPATCH, 0, "t", wire.Invocation("time:sleep", "[600]"))
    await linked.send(task, wire.Assign("1-1", DISPATCH, 0, 1), wire.Cancel(["1-1"]))
    assert (await linked.outcome("1-1")).failure.reason == "Cancelled"


@pytest.mark.parametrize("deaf", [False, True], ids=["in its process", "in a fresh process"])
async def test_an_executor_cancels_and_tears_down_once(operator, deaf):
    await operator.start_agent(TOWLINE_GRACE_SECONDS=0.2 if deaf else 5)
    await operator.define(RECORDING)
    assignment = await operator.assign("hang", deaf, executor="Recording")
    await until(lambda: "hanging" in operator.log())
    await operator.send(wire.Cancel([assignment]))
    assert (await operator.outcome(assignment)).failure.reason == "Cancelled"
    name = names.resource_name(DISPATCH, "My task", assignment)
    assert operator.log().splitlines() == [f"setup {name}", "hanging", f"cancel {name}", f"teardown {name}"]


async def test_an_executor_tears_down_after_its_process_has_crashed(linked):
    await linked.define(RECORDING)
    assert (await linked.failure("os:_exit", 0, executor="Recording")).reason == "Crashed"
    assert linked.log().split()[::2] == ["setup", "teardown"]


async def test_the_teardown_of_a_lost_attempt_gets_that_attempts_metadata(linked):
    await linked.define("""
        import json
        from towline.executors import Executor

        class Telling(Executor):
            def teardown(self, task_metadata):
                print(json.dumps(task_metadata))
    """)
    lost = wire.Teardown("0-9", 3, "lost-worker", "lost-host")
    assert await linked.run("never_called", executor="Telling", assign={"teardown": lost}) is None
    metadata = json.loads(linked.log())
    assert (metadata["attempt"], metadata["worker"], metadata["host"]) == (3, "lost-worker", "lost-host")
    assert metadata["resource_name"] == names.resource_name(DISPATCH, "My task", "0-9")


async def test_a_crash_harms_no_other_task(operator, gate):
    await operator.start_agent(TOWLINE_SLOTS=2)
    await operator.define("""
        import ctypes, os, resource, sys

        def segfault():
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            ctypes.string_at(0)

        def fork():
            if child := os.fork():
                os.waitpid(child, 0)
                return "parent"
            return "child"

        def close_output():
            sys.stdout.close()

        def close_descriptor():
            os.close(1)
    """)
    neighbour = await operator.assign(command=gate.command, node=1)
    segfault = await operator.failure("segfault")
    assert (segfault.reason, segfault.message) == ("Crashed", "its process was killed by SIGSEGV")
    assert "in segfault" in segfault.traceback
    assert (await operator.failure("os:_exit", 3)).message == "its process exited with status 3"
    assert (await operator.failure("signal:raise_signal", signal.SIGKILL)).reason == "Crashed"
    assert await operator.run("fork") == "parent"
    for meddler in ("close_output", "close_descriptor"):
        await operator.run(meddler)
        await operator.run("builtins:print", meddler, node=2)
    assert operator.log(node=2) == "close_output\nclose_descriptor\n"
    gate.open()
    assert await operator.result(neighbour) == ""


async def test_what_a_task_leaves_running_is_killed(linked):
    await linked.define(STUBBORN)
    pid = await linked.run("daemon")
    await until(lambda: not is_alive(pid))


@pytest.mark.parametrize("ending", ["killed", "dismissed", "abandoned"])
async def test_no_process_outlives_the_agent(operator, ending):
    await operator.start_agent(TOWLINE_GRACE_SECONDS=0.2, TOWLINE_SLOTS=2)
    _, pids = await start_hanging(operator)
    pids += [child.pid for child in psutil.Process(operator.agent.pid).children(recursive=True)]
    if ending == "killed":
        operator.agent.kill()
    elif ending == "dismissed":
        await operator.send(wire.Dismiss("given up"))
    else:
        operator.agent.stdin.close()
    assert await operator.exit_status() == (-signal.SIGKILL if ending == "killed" else 0)
    await until(lambda: not any(map(is_alive, pids)))


@pytest.mark.parametrize("method", ["fork", "spawn"])
async def test_a_task_that_uses_multiprocessing_keeps_its_process(linked, method):
    await linked.define("""
        import multiprocessing, os

        def spread(method):
            with multiprocessing.get_context(method).Pool(1) as pool:
                return [os.getpid(), pool.map(abs, [-1, -2])]
    """)
    assert await linked.run("spread", method) == [await linked.run("os:getpid"), [1, 2]]


async def test_a_kill_counts_as_out_of_memory_only_if_the_cgroup_counted_one(operator, tmp_path, gate):
    events = tmp_path / "memory.events"
    events.write_text("oom_kill 4")
    with_files_for_cgroup = (
        "import functools, pathlib; from towline_worker import __main__;"
        "from towline_worker.agent import main;"
        f"main.Cgroup = functools.partial(main.Cgroup, pathlib.Path({str(tmp_path)!r})); __main__.main()"
    )
    await operator.start_agent(program=("-c", with_files_for_cgroup), TOWLINE_SLOTS=2)
    await operator.define()

    async def killed(victim, count):
        command = ["sh", "-c", f'echo oom_kill {count} > "$0"; kill -KILL {victim}', str(events)]
        outcome = await operator.outcome(await operator.assign(command=command))
        return outcome.failure.reason, outcome.shared

    assert await killed("$PPID", 4) == ("Crashed", False)
    assert await killed("$PPID", 5) == ("OutOfMemory", False)
    assert await killed("$$", 5) == ("CommandFailed", False)
    await operator.assign(command=gate.command)
    assert await killed("$$", 6) == ("OutOfMemory", True)
