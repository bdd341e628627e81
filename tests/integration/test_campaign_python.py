"""Campaigns written in Python, through the local engine."""

import json
import os

import pytest
from tests.integration.campaign import latest_local, phases
from tests.integration.shell import Shell
from tests.waiting import wait_until

import towline


@pytest.fixture
def shell(tmp_path, monkeypatch):
    made = Shell(tmp_path)
    monkeypatch.setenv("TOWLINE_HOME", str(made.home))
    return made


def start(body, *args, **options):
    return towline.workflow(body, **{"local": True, "workers": 1} | options).submit(*args)


def as_task(function, name, **options):
    return towline.task(function, name=name, **options)


same = as_task(lambda value: value, "same")


def test_control_flow_files_secrets_and_an_allocation(shell, monkeypatch):
    monkeypatch.setenv("TOKEN", "hidden-value")
    words = shell.folder / shell.write("words", "b\na\n")

    def body():
        left_out = same.with_options(name="left-out", when=same(False))(1)
        inverses = as_task(lambda n: 6 // n, "invert", tolerated_failures=1, group="sums").map([2, 0, 3])
        texts = as_task(lambda n: str(n), "text").map(inverses)
        sort = towline.command("sort", "in", inputs={"in": words}, stdout="out", outputs={"sorted": "out"})
        shown = towline.command("cat", "x", inputs={"x": towline.output(sort.after("sums")(), "sorted")})()
        env = {"T": towline.secret("api", "TOKEN")}
        size = as_task(lambda: len(os.environ["T"]), "secret", env=env)()
        as_task(lambda task_metadata: task_metadata["failures"], "last", run_if="always")()
        return [left_out, texts, shown, size]

    run = start(
        body,
        workers=None,
        allocation={"workers": 1, "slots": 2, "secrets": ["api"]},
        fail_fast=True,
        timeout="5m",
    )
    assert run.result(60) == [None, ["3", None, "2"], "a\nb", 12]
    assert phases(run)["last"] == "Succeeded"
    assert [path.read_text() for path in run.download(shell.folder / "got", "sort")] == ["a\nb\n"]


RECURSION = """
import pathlib, towline
{prelude}

@towline.task(env={{"STEP": "2"}})
def shrink(n):
    import os
    return (n + int(pathlib.Path("zero").read_text())) // int(os.environ["STEP"])

@towline.task
def decide(n, steps):
    pathlib.Path("made-here").write_text("0")
    return loop(n, steps + 1, "made-here") if n > LIMIT else finish(steps)

@towline.workflow
def finish(steps):
    return steps

@towline.workflow(concurrency_key="loops", workers=1)
def loop(n, steps, zero):
    return decide(shrink.with_options(inputs={{"zero": zero}})(n), steps)
"""
START = "print(loop.run(8, 1, 'zero'))"


@pytest.mark.parametrize("carrier", ["bundle", "source", "functions"])
def test_a_workflow_calls_itself_however_its_code_travels(shell, carrier):
    shell.write("zero", "0")
    prelude = "class Limit(int): ...\nLIMIT = Limit(1)" if carrier == "functions" else "LIMIT = 1"
    text = RECURSION.format(prelude=prelude)
    shell.write("flows.py", text)
    shell.write("main.py", f"from flows import loop\n{START}" if carrier == "bundle" else text + START)
    assert shell.python("main.py").stdout == "3\n"
    run = latest_local()
    assert carrier in run.backend.spec(run.snapshot)
    assert run.task("decide").status.child.name == run.children()[0].name


def test_a_child_is_cancelled_with_its_parent_and_its_error_reaches_the_caller(shell):
    inner = towline.workflow(lambda: towline.command("sleep", "600")())
    run = start(lambda: as_task(lambda: inner(), "outer")())
    (child,) = wait_until(run.children)
    wait_until(lambda: phases(child)["sleep"] == "Running")
    run.cancel()
    assert (run.wait(60).phase, child.status().phase) == ("Cancelled", "Cancelled")

    broken = towline.workflow(lambda: as_task(lambda: 1 / 0, "divide")())
    run = start(lambda: [as_task(lambda: broken(), "outer")(), as_task(lambda: broken() + 1, "misuse")()])
    run.wait(60)
    assert "division by zero" in run.task("outer").status.error.message
    assert "return it as it is" in run.task("misuse").status.error.message


def test_stages_run_in_order_and_a_decision_comes_between_them(shell):
    log = shell.folder / "log"

    @towline.task
    def note(text):
        with log.open("a") as file:
            print(text, file=file)

    extra = towline.workflow(lambda name: note(f"{name}2"))

    def body():
        for name in "ab":
            with towline.Pipeline(name):
                with towline.Stage() as first:
                    note(f"{name}1"), note(f"{name}1")
                first.decide(lambda name: extra(name), name)
                with towline.Stage():
                    note.with_options(priority=9)(f"{name}3")

    start(body, slots=2).result(60)
    for name in "ab":
        assert [line[1] for line in log.read_text().split() if line[0] == name] == list("1123")


def test_the_handle_adds_tasks_to_an_open_run_and_steers_it(shell):
    run = start(lambda: None, open=True)
    try:
        run.suspend()
        wait_until(lambda: run.status().phase == "Suspended")
        total = run.add(as_task(sum, "total"), run.pending("squares"))
        run.add(
            lambda: as_task(lambda n, task_metadata: n * task_metadata["index"], "squares").map([0, 1, 2])
        )
        run.add(towline.command("echo", name="say"), total)
        run.resume()
        wait_until(lambda: phases(run)["say"] == "Succeeded")
    finally:
        run.close()
    assert run.result(60) == "5"
    again = run.retry()
    assert (again.result(60), again.status().tasks.reused) == ("5", 3)


FLOW = """
import os, towline
from steps import note

@towline.task(cache=True)
def prepare():
    return note("prepare")

@towline.task(timeout="{timeout}")
def check(n):
    assert os.path.exists({folder!r} + "/ok") or n != 1
    return note(f"check-{{n}}")

@towline.task
def summarise():
    return note("summarise") + {suffix!r}

@towline.workflow(workers=1, local=True)
def flow():
    return [prepare(), check.map(range(2)), summarise()]

if __name__ == "__main__":
    import flow as module
    print(towline.get_run("@latest", local=True).retry(module.flow).result(60)[2])
"""


def test_mending_one_function_of_a_module_reruns_only_its_tasks(shell):
    starts = shell.folder / "starts"
    shell.write("steps.py", f"def note(text):\n  print(text, file=open({str(starts)!r}, 'a'))\n  return text")
    shell.write("flow.py", FLOW.format(folder=str(shell.folder), timeout="1m", suffix=""))
    shell.towline("run", "flow.py", status=1)
    shell.write("ok", "")
    shell.write("flow.py", "# mended\n" + FLOW.format(folder=str(shell.folder), timeout="2m", suffix="!"))
    assert shell.python("flow.py").stdout == "summarise!\n"
    assert sorted(starts.read_text().split()) == ["check-0", "check-1", "prepare", "summarise", "summarise"]
    assert json.loads(shell.towline("run", "flow.py").stdout)[0] == "prepare"
    assert starts.read_text().count("prepare") == 1
