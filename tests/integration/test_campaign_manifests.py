"""Campaigns written as manifests, through the command line and the local engine."""

import contextlib
import hmac
import json
import os
import signal

import psutil
import pytest
from tests.integration import campaign
from tests.integration.campaign import documents, latest_local, node, phases, task
from tests.integration.shell import ROOT, Shell, survivors
from tests.waiting import wait_until

ITEM = {"$item": "value"}


class Campaign(Shell):
    def manifest(self, name, source="", **spec):
        return super().manifest(name, source=campaign.SOURCE + source, **spec)

    def result(self, *arguments, **options):
        return json.loads(self.towline(*arguments, **options).stdout)

    def local(self, verb, *arguments, **options):
        return self.towline(verb, "--local", "@latest", *arguments, **options)

    def starts(self):
        return (self.folder / "starts").read_text().split() if (self.folder / "starts").exists() else []


@pytest.fixture
def shell(tmp_path, monkeypatch):
    made = Campaign(tmp_path)
    made.env["FOLDER"] = str(made.folder)
    monkeypatch.setenv("TOWLINE_HOME", str(made.home))
    return made


def test_conditions_groups_and_tolerated_failures_decide_what_runs(shell):
    source = "def invert(n): return 6 // n\ndef failed(task_metadata): return task_metadata['failures']"
    tasks = [
        task("no", "same", False),
        task("left-out", "fail", when={"$from": "no"}),
        task("after", "same", [{"$from": "left-out"}]),
        task("invert", "invert", ITEM, forEach=[2, 0, 3], toleratedFailures="34%", group="first"),
        task("follow", "builtins:str", ITEM, forEach={"$each": "invert"}, group="first"),
        task("broken", "fail", dependsOn=["first"]),
        task("below", "same", 1, dependsOn=["broken"]),
        task("needless", "fail", runIf="failed", dependsOn=["no"]),
        task("report", "failed", runIf="failed"),
    ]
    done = shell.towline("run", shell.manifest("flow", source, tasks=tasks), "--workers", 1, status=1)
    assert "towline retry --local flow-" in done.stderr
    run = latest_local()
    assert [run.task_result(name) for name in ("left-out", "after", "invert", "follow")] == [
        None,
        [None],
        [3, None, 2],
        ["3", None, "2"],
    ]
    assert [phases(run)[name] for name in ("left-out", "below", "needless")] == ["Skipped"] * 3
    assert "broken" in [each["task"] for each in run.task_result("report")]
    shown = shell.local("get").stdout
    assert "2/3 items, 1 skipped" in shown and "└─✘ broken" in shown


def test_an_item_moves_on_while_an_earlier_one_still_runs(shell):
    source = "def release(name): pathlib.Path(os.environ['FOLDER'], 'slow').touch(); return name"
    shell.write("quick", "")
    tasks = [
        task("first", "hold", ITEM, forEach=["slow", "quick"]),
        task("second", "release", ITEM, forEach={"$each": "first"}),
    ]
    file = shell.manifest("chain", source, tasks=tasks)
    assert shell.result("run", file, "--workers", 1, "--slots", 2) == ["slow", "quick"]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [({"failFast": True}, "no good"), ({"timeout": "1s"}, "time")],
    ids=["failFast", "timeout"],
)
def test_a_run_that_must_stop_still_cleans_up(shell, spec, cause):
    tasks = [task("long", "hold", "never"), task("clean", "note", "cleaned", runIf="always")]
    tasks += [task("broken", "fail")] * ("failFast" in spec)
    file = shell.manifest("stops", tasks=tasks, **spec)
    assert cause in shell.towline("run", file, "--workers", 1, "--slots", 2, status=1).stderr.lower()
    assert (phases(latest_local())["long"], shell.starts()[-1]) == ("Cancelled", "cleaned")


def test_a_task_returns_a_manifest_and_recurs_on_a_single_slot(shell):
    source = """
def halve(n):
    print("at", n)
    pathlib.Path("n").write_text(str(n))
    if n == 1:
        return "converged"
    tasks = [{"name": "halve", "call": "halve", "args": [n // 2], "outputs": {"n": "n"}}]
    return {"apiVersion": "towline.dev/v1alpha1", "kind": "Dispatch", "spec": {"tasks": tasks}}
"""
    file = shell.manifest("loop", source, tasks=[task("halve", "halve", 4, outputs={"n": "n"})])
    assert shell.result("run", file, "--workers", 1, "--slots", 1) == "converged"
    run = latest_local()
    (child,) = run.children()
    assert run.name.startswith("loop-") and child.status().trace_id == run.status().trace_id
    assert [len(shell.result("list", "--local", "-o", "json", *more)) for more in ([], ["--all"])] == [1, 3]
    assert child.children()[0].name in shell.local("get").stdout
    assert f"{child.name}/halve | at 2" in shell.local("logs", "halve").stdout
    assert run.logs().count("| at ") == 3
    assert [path.read_text() for path in run.download(shell.folder / "got")] == ["4", "2", "1"]
    assert (shell.folder / "got/halve/halve/halve/n").exists()
    shell.local("delete")
    assert not [path for path in (shell.home / "store").rglob("*") if path.is_file()]


def test_files_go_in_and_out_and_a_failed_attempt_keeps_its_directory(shell):
    shell.write("flow/data/words", "one two")
    (shell.folder / shell.write("flow/count", '#!/bin/sh\necho "$1" $(wc -w < data/words)')).chmod(0o755)
    inputs = {"data": "file:data", "count": "file:count"}
    tasks = [
        {"name": "../count", "command": ["./count", ITEM], "forEach": ["a", "b"], "inputs": inputs}
        | {"stdout": "out", "outputs": {"line": "out"}},
        {"name": "join", "command": ["cat", "all/0", "all/1"]}
        | {"inputs": {"all": {"$from": "../count", "file": "line"}}},
        {"name": "forgets", "command": ["touch", "clue"], "outputs": {"table": "table.csv"}}
        | {"keepWorkdir": "onFailure"},
    ]
    (shell.folder / shell.manifest("files", tasks=tasks)).rename(shell.folder / "flow/files.json")
    assert "table" in shell.towline("run", "flow/files.json", "--workers", 1, status=1).stderr
    assert latest_local().task_result("join") == "a 2\nb 2"
    assert sorted(shell.local("download", "--to", "got").stdout.split()) == [
        "got/%2E%2E%2Fcount/0/line",
        "got/%2E%2E%2Fcount/1/line",
        "got/forgets/failed-workdir",
    ]
    assert (shell.folder / "got/forgets/failed-workdir/clue").exists()
    assert "--force" in shell.local("download", "--to", "got", status=2).stderr
    assert shell.local("download", "forgets", "--to", "got", "--force").stdout.count("\n") == 1


def test_a_service_is_started_again_after_it_dies_and_stopped_at_the_end(shell):
    source = """
import socket
def serve(task_metadata):
    with socket.create_server(("", task_metadata["service_port"])) as server:
        while True:
            with server.accept()[0] as connection:
                if connection.recv(1):
                    connection.sendall(str(os.getpid()).encode())
def ask(address):
    with socket.create_connection(tuple(address.split(":"))) as connection:
        connection.sendall(b"?")
        return int(connection.recv(20))
def kill(address):
    os.kill(pid := ask(address), 9)
    return pid
"""
    tasks = [
        task("server", "serve", service={}),
        task("kill", "kill", {"$from": "server"}),
        task("ask", "ask", {"$from": "server"}, dependsOn=["kill"], retries={"onError": 5}),
    ]
    file = shell.manifest("served", source, tasks=tasks, result=[{"$from": "kill"}, {"$from": "ask"}])
    first, second = shell.result("run", file, "--workers", 1)
    assert first != second and not psutil.pid_exists(second)


def test_an_open_run_takes_nodes_in_any_order_and_its_retry_keeps_them(shell):
    dispatch = json.loads((shell.folder / shell.manifest("open", open=True)).read_text())
    last = {"call": "builtins:sum", "args": [[{"$from": "second"}, 1]]}
    shell.write("open.yaml", documents(dispatch, node("open", "last", last)))
    second = node("open", "second", {"call": "builtins:len", "args": [{"$from": "first"}]})
    shell.write("more.yaml", documents(second, node("open", "first", {"call": "note", "args": ["abc"]})))
    with shell.started("run", "open.yaml", "--workers", "1") as job:
        run = wait_until(latest_local)
        assert "needs 'second'" in run.task("last").status.message
        wrong = documents(node("open", "wrong", {"call": "nope"}))
        assert "no function 'nope'" in shell.local("add", "-", input=wrong, status=2).stderr
        shell.local("add", "more.yaml")
        wait_until(lambda: phases(run)["last"] == "Succeeded")
        shell.local("close")
        assert job.communicate(timeout=60)[0] == "4\n"
    assert "not open" in shell.local("add", "more.yaml", status=2).stderr
    assert shell.local("retry", "--workers", 1).stdout == "4\n"
    assert (latest_local().status().tasks.reused, shell.starts()) == (3, ["abc"])


def test_another_terminal_steers_a_suspended_run(shell):
    tasks = [task(name, "note", name) for name in ("a", "b", "c", "d")]
    with shell.started("run", shell.manifest("held", tasks=tasks, suspend=True), "--workers", "1") as job:
        run = wait_until(latest_local)
        wait_until(lambda: run.status().phase == "Suspended")
        assert "is still Suspended" in shell.local("retry", status=2).stderr
        shell.local("prioritize", "a", "-5")
        run.prioritize("d", 5)
        shell.local("cancel", "b")
        assert "has no task 'e'" in shell.local("cancel", "e", status=2).stderr
        wait_until(lambda: phases(run)["b"] == "Cancelled")
        assert shell.starts() == []
        shell.local("resume")
        job.communicate(timeout=60)
    assert shell.starts() == ["d", "c", "a"]


def test_ctrl_c_lets_the_clean_up_run_and_a_second_one_ends_it(shell):
    tasks = [task("work", "hold", "work"), task("clean", "hold", "clean", runIf="always")]
    with shell.started("run", shell.manifest("stopped", tasks=tasks), "--workers", "1") as job:
        wait_until(shell.starts)
        os.killpg(job.pid, signal.SIGINT)
        wait_until(lambda: "clean" in shell.starts())
        processes = psutil.Process(job.pid).children(recursive=True)
        os.killpg(job.pid, signal.SIGINT)
        job.communicate(timeout=60)
    assert (job.returncode, survivors(processes), latest_local().status().phase) == (130, [], "Cancelled")


def test_a_retry_runs_only_what_failed_or_changed(shell):
    def manifest(step):
        tasks = [
            task("prepare", "note", {"$param": "word"}),
            task("items", "step", ITEM, forEach=["x", "y", "z"], inputs={"data": "file:data"}),
            task("mended", "mended"),
        ]
        source = (
            f"def step(name):\n  return open(note(name) and os.environ['FOLDER'] + '/' + name).read()\n{step}"
        )
        return shell.manifest("flow", source, tasks=tasks, parameters={"word": "one"})

    for name in ("data", "x", "z"):
        shell.write(name, name)
    shell.towline("run", manifest("def mended(): fail()"), "--workers", 1, status=1)
    shell.write("y", "y")
    shell.local("retry", "--workers", 1, "-p", "word=two", status=1)
    shell.local("retry", manifest("def mended(): note('mended')"), "--workers", 1, "-p", "word=two")
    assert sorted(shell.starts()) == ["mended", "one", "two", "x", "y", "y", "z"]
    assert latest_local().task_result("items") == ["x", "y", "z"]
    assert "reused from flow-" in shell.local("get").stdout


def test_a_retry_ends_what_a_killed_run_left_behind(shell):
    script = 'test -e "$FOLDER/pid" || { setsid sleep 600 & echo $! > "$FOLDER/pid"; wait; }'
    file = shell.manifest("killed", tasks=[{"name": "long", "command": ["sh", "-c", script]}])
    with shell.started("run", file, "--workers", "1") as job:
        pid = wait_until(lambda: (shell.folder / "pid").exists() and (shell.folder / "pid").read_text())
        orphan = psutil.Process(int(pid))
        wait_until(lambda: orphan.name() == "sleep")
        client = psutil.Process(job.pid)  # it too, or it would tidy up when it sees its engine die
        kill([each for each in (client, *client.children(recursive=True)) if each != orphan])
    assert survivors([orphan])
    shell.local("retry", "--workers", 1)
    assert not survivors([orphan])


def kill(processes):
    """All are stopped first, so that none can tidy up after another.

    Children go before their parents, whose death would make the kernel wake them.
    """
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in reversed(processes):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)
    wait_until(lambda: not survivors(processes))


def test_the_ensemble_is_killed_midway_and_finished_without_repeating_work(shell):
    with shell.started("run", str(ROOT / campaign.ENSEMBLE), "-p", "pause=0.3", "--workers", "2") as job:
        first = wait_until(latest_local)
        wait_until(lambda: campaign.is_midway(first))
        kill([psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)])
    assert json.loads(shell.local("retry", "--workers", 2).stdout) == campaign.ROUNDS
    campaign.assert_nothing_was_repeated(first, latest_local())
    assert len(latest_local().download(shell.folder / "got")) == sum(campaign.ROUNDS)


def test_a_cached_result_outlives_its_run_which_expires(shell):
    tasks = [
        task("kept", "note", "kept", cache=True),
        task("brief", "note", "brief", cache=True, cacheTtl="1ms"),
    ]
    file = shell.manifest("cached", tasks=tasks, ttlAfterFinished=0)
    for _ in range(2):
        shell.towline("run", file, "--workers", 1)
    assert sorted(shell.starts()) == ["brief", "brief", "kept"]
    assert shell.result("list", "--local", "-o", "json") == []


def test_runs_with_one_concurrency_key_take_turns(shell):
    first = shell.manifest("first", tasks=[task("hold", "hold", "gate")], concurrencyKey="db")
    second = shell.manifest("second", tasks=[task("note", "note", "second")], concurrencyKey="db")
    with shell.started("run", first, "--workers", "1") as one:
        wait_until(shell.starts)
        with shell.started("run", second, "--workers", "1") as two:
            wait_until(lambda: (run := latest_local()).name.startswith("second") and run.status().message)
            assert (latest_local().status().phase, shell.starts()) == ("Pending", ["gate"])
            shell.write("gate", "")
            assert [job.communicate(timeout=60)[0] for job in (one, two)] == ['"gate"\n', '"second"\n']


def test_private_workers_are_replaced_when_they_expire(shell):
    source = "def where(task_metadata): time.sleep(0.3); return task_metadata['worker']"
    workers = {"minWorkers": 1, "maxWorkers": 1, "maxLifetime": "1s"}
    tasks = [task("where", "where", forEach={"range": 6})]
    assert len(set(shell.result("run", shell.manifest("own", source, tasks=tasks, workers=workers)))) > 1


def test_a_workflow_reads_its_secret_from_the_environment(shell):
    file = ROOT / "tests/e2e/cronjob/report.yaml"
    result = shell.result("run", file, "-p", f"folder={shell.folder}", env={"REPORT_KEY": "the-key"})
    assert result == {"reports": 1, "signature": hmac.new(b"the-key", b"20 21 22", "sha256").hexdigest()}


def test_lint_names_a_missing_input_and_a_node_that_cannot_join(shell):
    missing = shell.manifest("missing", tasks=[task("a", "same", 1, inputs={"x": "file:absent"})])
    closed = json.loads((shell.folder / shell.manifest("closed", tasks=[task("a", "same", 1)])).read_text())
    shell.write("closed.yaml", documents(closed, node("closed", "b", {"call": "fail"})))
    said = shell.towline("lint", missing, "closed.yaml", status=2).stderr
    assert "there is no file absent" in said and "closed.yaml:3: error" in said and "`open: true`" in said
