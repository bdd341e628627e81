"""The two promises to users of the last release, tested against that release as installed."""

import json
import re
import textwrap

import pytest
from tests import released
from tests.integration.campaign import SOURCE, task
from tests.integration.shell import Shell

FLOW = """
import dataclasses, os, pathlib
import towline

@dataclasses.dataclass
class Options:
    depth: int

def note(text):
    with open(os.path.join(os.environ["FOLDER"], "starts"), "a") as file:
        print(text, file=file)

@towline.task
def prepare(options, where, **more):
    note("prepare")
    print("prepared")
    return {"options": options, "items": [(number, "x" * 200) for number in range(30)]}

@towline.task
def each(item):
    note("each")
    return item[0], {"a", "b"}

@towline.workflow
def inner(pairs):
    return each.with_options(name="nested")(pairs[3])

@towline.task
def delegate(pairs):
    note("delegate")
    return inner(pairs)

@towline.task
def follow():
    note("follow")

@towline.task
def finish(pairs, nested, options):
    note("finish")
    assert os.path.exists(os.path.join(os.environ["FOLDER"], "mended")), "not mended"
    return [len(pairs), nested[0], options.depth]

@towline.workflow(workers=1)
def flow():
    prepared = prepare(Options(2), pathlib.PurePath("/data"), z=1, a=(2,))
    pairs = each.map(each.map(prepared["items"]))
    return finish(pairs, delegate(pairs), prepared["options"]).after(follow().after(pairs))

if __name__ == "__main__":
    flow.run()
"""


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    shell.env["FOLDER"] = str(shell.folder)
    return shell


def starts(shell):
    """Those since the last call."""
    lines = (shell.folder / "starts").read_text().splitlines()
    shell.write("starts", "")
    return sorted(lines)


def test_the_fixture_runs_the_release_on_its_workers_too(shell):
    source = "def where():\n    import towline_worker\n    return towline_worker.__file__"
    file = shell.manifest("where", source=source, tasks=[task("where", "where")])
    found = json.loads(shell.towline("run", file, "--workers", 1, env=released.environment()).stdout)
    assert found.startswith(str(released.installation()))


@pytest.mark.parametrize(
    ("start", "file"),
    [
        (["-P", "-m", "towline", "run", "flow.py:flow"], []),
        (["-P", "-m", "towline", "run", "flow.py:flow"], ["flow.py:flow"]),
        (["flow.py"], []),
    ],
    ids=["command", "command-with-file", "script"],
)
def test_a_python_run_of_the_release_opens_and_its_retry_reuses_all_its_work(shell, start, file):
    shell.write("flow.py", FLOW)
    shell.python(*start, env=released.environment(), status=1)
    assert len(starts(shell)) == 65

    assert "not mended" in shell.towline("get", "--local", "@latest").stdout
    assert shell.towline("logs", "--local", "@latest", "prepare").stdout == "prepared\n"
    program = "import towline; print(towline.get_run('@latest', local=True).task_result('each')[29][0])"
    assert shell.python("-c", program).stdout == "29\n"

    (listed,) = json.loads(
        shell.towline("list", "--local", "--show-parameters", "--show-size", "-o", "json").stdout
    )
    assert listed["parameters"] == {} and listed["storedBytes"] > 0
    assert (
        "(Pdb) 2\n"
        in shell.towline("debug", "--local", "@latest", "finish", input="p options.depth", status=1).stdout
    )
    assert starts(shell) == ["finish"]

    shell.towline("retry", "--local", "@latest", *file, status=1)
    assert starts(shell) == ["finish"]
    compared = json.loads(
        shell.towline("diff", "--local", listed["metadata"]["name"], "@latest", "-o", "json").stdout
    )
    assert compared["tasks"] == []
    shell.write("mended", "")
    assert json.loads(shell.towline("retry", "--local", "@latest", *file).stdout) == [30, 3, 2]
    assert starts(shell) == ["finish"]


def test_the_cache_of_the_release_is_listed_and_hit_and_its_manifest_is_retried_with_a_correction(shell):
    def manifest(last):
        tasks = [
            task("large", "operator:mul", "x", 9000, cache=True),
            task("items", "note", {"$item": "value"}, forEach=["a", "b"], cache=True),
            task("plain", "note", "plain", dependsOn=["items"]),
            task("last", last, {"$from": "large"}, dependsOn=["plain"]),
        ]
        return shell.manifest("kept", source=textwrap.dedent(SOURCE), tasks=tasks)

    shell.towline("run", manifest("fail"), "--workers", 1, env=released.environment(), status=1)
    assert starts(shell) == ["a", "b", "plain"]
    assert json.loads(shell.towline("result", "--local", "@latest", "large").stdout) == "x" * 9000
    assert len(json.loads(shell.towline("cache", "list", "--local", "-o", "json").stdout)) == 3

    assert shell.towline("retry", "--local", "@latest", manifest("builtins:len")).stdout == "9000\n"
    assert starts(shell) == []
    assert shell.towline("run", manifest("builtins:len"), "--workers", 1).stdout == "9000\n"
    assert starts(shell) == ["plain"]
    assert "cache hit" in shell.towline("explain", "--local", "@latest", "large").stdout


def test_an_entry_of_the_release_is_not_used_after_an_edit_that_its_key_missed(shell):
    source = """
        class Base: pass
        class Rate(Base):
            value = {}
        def rate(): return Base.__subclasses__()[0].value
    """
    for value, env in ((1, released.environment()), (2, None)):
        text = textwrap.dedent(source).format(value)
        file = shell.manifest("rate", source=text, tasks=[task("rate", "rate", cache=True)])
        assert shell.towline("run", file, "--workers", 1, env=env).stdout == f"{value}\n"


def test_the_examples_of_the_release_give_their_results(shell):
    listed = (released.source() / "examples/README.md").read_text()
    examples = re.findall(r"\| `towline run (\S+)` \| `([^`]+)` \|", listed)
    assert len(examples) >= 5
    for file, result in examples:
        done = shell.towline("run", file, "--workers", 1, cwd=released.source())
        assert json.loads(done.stdout) == json.loads(result), file
