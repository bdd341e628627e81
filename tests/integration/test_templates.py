"""Templates and `towline deploy`, on this machine."""

import json

import pytest
import yaml
from tests.integration.shell import Shell

from towline.local.resources import ResourceTable

FLOW = """
import datetime, enum, towline

class Mode(enum.Enum):
    FULL = "full"
    DELTA = "delta"

@towline.task
def describe(day, mode, label, rate):
    return f"{day:%A} {mode.name} {label!r} {rate!r}"

@towline.workflow(local=True, workers=1)
def load(day: datetime.date, mode: Mode = Mode.FULL, label: str | None = None, rate=1.0):
    return describe(day, mode, label, rate)

if __name__ == "__main__":
    print(load.deploy(name="scripted", parameters={"day": datetime.date(2026, 3, 6)}))
"""


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


def resource(kind, name, **spec):
    return {"apiVersion": "towline.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def template(name, *tasks, **spec):
    return resource("DispatchTemplate", name, tasks=list(tasks), **spec)


def echo(*words, name="say"):
    return {"name": name, "command": ["echo", *words]}


def write(shell, *documents, name="file.yaml"):
    return shell.write(name, yaml.safe_dump_all(documents))


def result(shell, *arguments):
    return json.loads(shell.towline(*arguments, "--workers", 1).stdout)


LOAD = template("load", echo({"$param": "day"}, {"$param": "table"}), parameters={"day": "-", "table": "t"})


def test_templates_in_a_file_serve_its_run_and_are_not_stored(shell):
    shell.write("greeting.txt", "hello")
    read = {"name": "read", "command": ["cat", "in"], "inputs": {"in": "file:greeting.txt"}}
    each = {
        "name": "each",
        "template": "load",
        "forEach": ["mon", "tue"],
        "kwargs": {"day": {"$item": "value"}},
    }
    each["kwargs"]["table"] = {"$from": "table"}
    outer = template("outer", {"name": "table", "template": "read"}, each)
    file = write(shell, LOAD, template("read", read), outer, resource("Dispatch", "run", template="outer"))
    assert result(shell, "run", file) == ["mon hello", "tue hello"]
    assert "Template:  outer, generation 1" in shell.towline("get", "--local", "@latest").stdout
    assert set(shell.statuses()) == {"table", "each"}
    assert "no local DispatchTemplate named 'load'" in shell.towline("run", "template/load", status=2).stderr


def test_a_retry_keeps_its_version_unless_it_is_given_the_template(shell):
    def deploy(command):
        tasks = [echo({"$param": "day"}), {"name": "check", "command": [command], "dependsOn": ["say"]}]
        spec = {"parameters": {"day": "-"}, "result": {"$from": "say"}}
        shell.towline("deploy", write(shell, template("job", *tasks, **spec)), "--local")

    deploy("false")
    shell.towline("run", "template/job", "-p", "day=mon", status=1)
    deploy("true")
    shell.towline("retry", "--local", "@latest", status=1)
    assert "generation 1" in shell.towline("get", "--local", "@latest").stdout
    assert result(shell, "retry", "--local", "@latest", "template/job") == "mon"
    assert "reusedFrom" in shell.statuses()["say"]
    assert "generation 2" in shell.towline("get", "--local", "@latest").stdout


def test_a_cached_template_task_misses_when_a_template_below_it_changes(shell):
    def run(word):
        middle = template("middle", {"name": "inner", "template": "inner"})
        outer = resource("Dispatch", "run", tasks=[{"name": "a", "template": "middle", "cache": True}])
        found = result(shell, "run", write(shell, template("inner", echo(word)), middle, outer))
        return found, "reusedFrom" in shell.statuses()["a"]

    assert [run("old"), run("old"), run("new")] == [("old", False), ("old", True), ("new", False)]


def test_a_deployed_workflow_takes_its_arguments_as_towline_run_does(shell):
    shell.write("flow.py", FLOW)
    assert shell.towline("deploy", "flow.py", "--local").stdout == "dispatchtemplate/load deployed\n"
    assert shell.python("flow.py").stdout == "scripted\n"
    (shell.folder / "flow.py").unlink()
    given = [
        each for word in ("day=2026-03-04", "mode=delta", "label=1.10", "rate=2") for each in ("-p", word)
    ]
    assert result(shell, "run", "template/load", *given) == "Wednesday DELTA '1.10' 2.0"
    assert result(shell, "run", "template/scripted") == "Friday FULL None 1.0"
    assert "needs a value for the parameter 'day'" in shell.towline("run", "template/load", status=2).stderr


def test_a_python_workflow_maps_a_template_over_results(shell):
    shell.towline("deploy", write(shell, LOAD), "--local")
    script = """
        import towline
        days = towline.task(lambda: ["mon", "x" * 10_000], name="days")
        flow = towline.workflow(lambda: towline.template("load", "day").map(days(), table="u"), workers=1)
        print(flow.run() == ["mon u", "x" * 10_000 + " u"])
    """
    assert shell.python(shell.write("main.py", script)).stdout == "True\n"


def test_printed_manifests_are_the_same_from_any_checkout_and_can_be_deployed(shell):
    def printed(folder):
        file = shell.write(f"{folder}/flow.py", FLOW)
        options = ("--cron", "0 3 * * *", "--timezone", "Europe/Berlin", "-p", "day=2026-03-04", "-o", "yaml")
        return shell.towline("deploy", file, *options).stdout

    text = printed("one")
    assert text == printed("another/place")
    assert not shell.home.exists()
    schedule = list(yaml.safe_load_all(text))[1]
    assert schedule["spec"] == {
        "cron": "0 3 * * *",
        "timezone": "Europe/Berlin",
        "dispatch": {"template": "load"},
    }
    shell.towline("lint", "--strict", shell.write("printed.yaml", text))
    shell.towline("deploy", "printed.yaml", "--local")
    assert result(shell, "run", "template/load") == "Wednesday FULL None 1.0"


def test_printed_manifests_do_not_depend_on_the_hash_seed(shell):
    source = """
        import towline

        def flow_over(regions):
            return towline.workflow(lambda: towline.task(len)(sorted(regions)))

        flow = flow_over(set("abcdefgh"))
    """
    command = ("deploy", f"{shell.write('made.py', source)}:flow", "-o", "yaml")
    assert len({shell.towline(*command, env={"PYTHONHASHSEED": seed}).stdout for seed in "12"}) == 1


def test_a_template_keeps_only_the_files_of_its_latest_version(shell):
    task = {"name": "read", "command": ["cat", "in"], "inputs": {"in": "file:data.txt"}}
    file = shell.manifest("reader", tasks=[task])
    for text in ("first", "second"):
        shell.write("data.txt", text)
        shell.towline("deploy", file, "--local")
    assert [each.read_text() for each in shell.home.glob("store/**/objects/*")] == ["second"]
    assert "cannot hold input files" in shell.towline("deploy", file, "-o", "yaml", status=2).stderr
    (shell.folder / "data.txt").unlink()
    assert result(shell, "run", "template/reader") == "second"


def test_what_was_deployed_can_be_deleted(shell):
    file = write(shell, LOAD, resource("WorkerPool", "small", maxWorkers=1))
    printed = shell.towline("deploy", file, "--cron", "@daily", "--local").stdout
    names = [line.removesuffix(" deployed") for line in printed.splitlines()]
    assert len(names) == 3
    refusal = shell.towline("delete", "template/load", "pool/smal", "--local", status=2).stderr
    assert "did you mean 'small'" in refusal
    shell.towline("delete", *names, "--local")
    for name in ("template/load", "schedule/load", "pool/small"):
        assert "there is no local" in shell.towline("delete", name, "--local", status=2).stderr


def test_lint_finds_a_cycle_across_files(shell):
    first = write(shell, template("a", {"name": "t", "template": "b"}), name="a.yaml")
    second = write(shell, template("b", {"name": "t", "template": "a"}), name="b.yaml")
    shell.towline("deploy", first, "--local")
    assert "templates form a cycle" in shell.towline("lint", first, second, status=2).stderr
    assert "templates form a cycle" in shell.towline("deploy", second, "--local", status=2).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--cron", "61 * * * *", "-p", "day=2026-01-01"], "61 * * * *"),
        (["--cron", "@daily", "--timezone", "Berlin", "-p", "day=2026-01-01"], "Berlin"),
        (["--cron", "@daily"], "needs a value for the parameter 'day'"),
        (["-p", "day=tomorrow"], "parameter 'day' does not take 'tomorrow'"),
        (["--name", "Not Valid"], "metadata.name"),
    ],
)
def test_a_wrong_deployment_stores_nothing(shell, options, message):
    shell.home.mkdir()
    refused = shell.towline("deploy", shell.write("flow.py", FLOW), "--local", *options, status=2)
    assert message in refused.stderr
    assert not ResourceTable(shell.home).all("DispatchTemplate")


def test_a_graph_marks_the_tasks_that_run_no_code_of_their_own(shell):
    tasks = [{"name": "a", "sleep": 1}, {"name": "b", "approval": {}}, {"name": "c", "template": "load"}]
    file = write(shell, LOAD, resource("Dispatch", "run", tasks=tasks, notify=[{"urlFrom": {"env": "A"}}]))
    drawn = shell.towline("graph", file).stdout
    for caption in ("a<br>sleep", "b<br>approval", "c<br>template", "notify-1<br>notification"):
        assert caption in drawn
