"""What a workflow's body builds, seen through its manifest."""

import asyncio
import inspect
import subprocess
import sys
from dataclasses import dataclass
from datetime import timedelta

import pytest

import towline
from towline.manifest import documents


@towline.task
def echo(value, other=None):
    """Gives its argument back."""
    return value


@towline.task(retries=2, env={"KEEP_ME": "1"}, timeout="1m")
def careful(task_metadata):
    return task_metadata


def resources(body, **options):
    manifest = towline.workflow(body, **options).manifest()
    return [document.data for document in documents.parse(manifest.encode())]


def spec(body, **options):
    return resources(body, **options)[-1]["spec"]


def tasks(body, **options):
    return {task.pop("name"): task for task in spec(body, **options)["tasks"]}


def test_outside_a_workflow_a_task_is_the_function():
    @towline.task
    async def later(value):
        return value

    assert (echo(3), echo.fn(4), echo.map([1, 2]), asyncio.run(later(5))) == (3, 4, [1, 2], 5)
    assert (echo.__name__, echo.__doc__) == ("echo", "Gives its argument back.")
    assert list(inspect.signature(echo).parameters) == ["value", "other"]
    assert towline.command("printf", parse="lines")("a\nb\n") == ["a", "b"]
    assert towline.workflow(lambda: echo(echo(7)))() == 7


@pytest.mark.slow
def test_the_graph_follows_the_data_through_nesting_and_indexing():
    def body():
        first = echo(1)
        return [echo({"a": [first["rows"][0], 2]}, other=first)]

    built = spec(body)
    assert built["tasks"][1]["args"] == [{"a": [{"$from": "echo", "path": ["rows", 0]}, 2]}]
    assert built["tasks"][1]["kwargs"] == {"other": {"$from": "echo"}}
    assert built["result"] == [{"$from": "echo-2"}]


def test_map_is_one_task_however_many_items():
    built = tasks(lambda: [echo.map(range(10**6)), echo.map(echo([1]), other=2), echo.map(n for n in (5, 6))])
    assert [task.get("forEach") for task in built.values()] == [
        {"range": 10**6},
        None,
        {"$from": "echo-2"},
        [5, 6],
    ]
    assert built["echo-3"]["args"] == [{"$item": "value"}]


def test_after_orders_tasks_without_passing_data():
    def body():
        first, second = echo(1), echo(2)
        echo.after(first, [second])(3)
        echo(4).after(second["part"])
        echo(5)

    assert [task.get("dependsOn") for task in tasks(body).values()][2:] == [
        ["echo", "echo-2"],
        ["echo-2"],
        None,
    ]


def test_options_are_merged_and_written_as_a_manifest_spells_them():
    changed = careful.with_options(
        name="Step one",
        retries={"on_loss": 0, "max_backoff": timedelta(minutes=2)},
        timeout=None,
        expected_duration=0.5,
        resources={"memory": "1Gi", "custom": {"my_licence": 1}},
        run_on="every_host",
    )
    built = tasks(lambda: [changed(), careful()], defaults={"priority": 3, "env": {"also_me": "x"}})
    del built["Step one"]["call"], built["Step one"]["version"]
    assert built["Step one"] == {
        "env": {"KEEP_ME": "1", "also_me": "x"},
        "expectedDuration": "0.5s",
        "priority": 3,
        "resources": {"custom": {"my_licence": "1"}, "memory": "1Gi"},
        "retries": {"maxBackoff": "120s", "onError": 2, "onLoss": 0},
        "runOn": "everyHost",
    }
    assert built["careful"]["timeout"] == "60s"


def test_a_workflow_brings_its_pools_and_setup_even_when_another_calls_it():
    warm = towline.setup_step(towline.command("touch"), "ready", per="host")

    @towline.workflow(pools={"big": {"max_workers": 2}}, defaults={"pool": "big"}, setup=[warm])
    def inner():
        return echo(1)

    pool, dispatch = resources(lambda: echo([inner(), inner()]), name="Outer Flow", parallelism=4)
    assert (pool["metadata"]["name"], pool["spec"]) == ("big", {"maxWorkers": 2})
    assert (dispatch["metadata"]["name"], dispatch["spec"]["parallelism"]) == ("outer-flow", 4)
    assert dispatch["spec"]["setup"] == [{"command": ["touch", "ready"], "per": "host"}]
    assert [task.get("pool") for task in dispatch["spec"]["tasks"]] == ["big", "big", None]


def test_an_argument_is_taken_as_it_was_at_the_call():
    def body():
        growing = []
        for number in range(2):
            growing.append(number)
            echo(growing)

    assert [task["args"] for task in tasks(body).values()] == [[[0]], [[0, 1]]]


@dataclass
class Box:
    content: object


@pytest.mark.parametrize(
    ("misuse", "fix"),
    [
        (lambda result: 1 if result else 2, "decide there"),
        (lambda result: [each for each in result], "task.map"),  # noqa: C416
        (lambda result: result == 3, "compared"),
        (lambda result: f"file-{result}", "made into text"),
        (lambda result: 1 + result, "computed with"),
        (lambda result: range(result), "used as a number"),
        (lambda result: result.shape, r"asked for \.shape"),
        (lambda result: result[1:], "indexed by a slice"),
        (lambda result: echo(Box(result)), "in a plain list, tuple or dict"),
    ],
)
def test_using_a_pending_result_names_the_task_and_the_fix(misuse, fix):
    with pytest.raises(towline.InvalidWorkflow, match=f"result of task 'echo'.*{fix}"):
        spec(lambda: misuse(echo(1)))
    assert echo(1) == 1


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (lambda: 3, towline.InvalidWorkflow, "calls no task"),
        (lambda: echo(), TypeError, r"echo\(\): missing a required argument: 'value'"),
        (lambda: echo.with_options(retrys=1), TypeError, "did you mean 'retries'"),
        (lambda: echo.with_options(timeout="soon")(1), towline.InvalidWorkflow, "not a duration"),
        (lambda: echo.after(careful)(1), towline.InvalidWorkflow, "what calling a task returned"),
        (lambda: echo.map("abc"), TypeError, "not one string"),
        (lambda: echo(towline.command("ls")), towline.InvalidWorkflow, "was not called"),
        (lambda: echo(n for n in ()), towline.InvalidWorkflow, "cannot be pickled"),
        (lambda: echo(bytes(10**6)), towline.InvalidWorkflow, r"use submit\(\)"),
    ],
)
def test_a_mistake_is_refused_while_building(body, error, message):
    with pytest.raises(error, match=message):
        spec(body)


def test_stages_become_groups_and_mapping_a_map_goes_item_by_item():
    def body():
        with towline.Pipeline("p") as pipeline:
            with towline.Stage("one"):
                echo.map(echo.map([1]))
            with towline.Stage("empty"):
                pass
            with towline.Stage("two") as two:
                echo(3)
            two.decide(echo, 4)
        echo.after(pipeline)(5)

    built = tasks(body)
    assert built["p/echo-2"]["forEach"] == {"$each": "p/echo"}
    assert [(task.get("group"), task.get("dependsOn")) for task in built.values()] == [
        ("p/[one]", None),
        ("p/[one]", None),
        ("p/[two]", ["p/[one]"]),
        ("p/[after two]", ["p/[two]"]),
        (None, ["p/[after two]"]),
    ]


def test_an_allocation_becomes_a_private_pool():
    wanted = {"workers": 2, "cpus": 0.5, "gpus": 1, "priority_class": "batch", "labels": {"my_project": "p"}}
    amounts = {"cpu": "500m", "nvidia.com/gpu": "1"}
    container = {"name": "worker", "resources": {"limits": amounts, "requests": amounts}}
    built = spec(lambda: echo(1), allocation=wanted | {"max_lifetime": "1m"}, archive_after=0, parallelism=3)
    assert (built["archiveAfter"], built["parallelism"]) == ("0s", 3)
    assert built["workers"] == {
        "minWorkers": 2,
        "maxWorkers": 2,
        "maxLifetime": "60s",
        "template": {
            "metadata": {"labels": {"my_project": "p"}},
            "spec": {"priorityClassName": "batch", "containers": [container]},
        },
    }


def test_a_result_of_another_run_is_refused():
    kept = []
    spec(lambda: kept.append(echo(1)))
    with pytest.raises(towline.InvalidWorkflow, match="another run"):
        spec(lambda: echo(kept[0]))


def test_defining_workflows_needs_only_the_standard_library():
    script = """
import sys
before = set(sys.modules)
import towline
towline.workflow(towline.task(retries=1)(len)), towline.command("ls"), towline.Executor, towline.counter
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert set(done.stdout.split()) - {"cloudpickle"} == {"towline"}


def test_every_public_name_can_be_had():
    assert all(getattr(towline, name) for name in towline.__all__)
    assert not hasattr(towline, "missing")
