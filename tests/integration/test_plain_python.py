"""Unpacking, fields, `starmap` and `towline.files`: a run gives what the direct call gives."""

import json

import pytest
from tests.integration.shell import Shell

HEAD = """
from __future__ import annotations
import dataclasses, itertools, pathlib, typing, towline

def check(body, **options):
    flow = towline.workflow(body, workers=1, slots=2, **options)
    direct, ran = flow(), flow.run()
    assert ran == direct, (ran, direct)
"""

PARTS = """
class Span(typing.NamedTuple):
    low: int
    high: int

@dataclasses.dataclass
class Fit:
    score: float
    span: Span

@towline.task
def split(data) -> tuple[list[int], list[int]]:
    return data[:2], data[2:]

@towline.task
def fit(rows) -> Fit:
    return Fit(sum(rows) / 10, Span(min(rows), max(rows)))

@towline.task
def pairs() -> list[tuple[int, str]]:
    return [(1, "a"), (2, "b")]

show = towline.task(lambda *values, **more: repr((values, more)), name="show")
large = towline.task(lambda: ["x" * 3000, "y" * 3000, {"z"}], name="large")

def body():
    train, test = split([1, 2, 3, 4, 5])
    low, high = fit(test).span
    fits = fit.map([train, test])
    return [
        show(train, low, high, fits[1].span.high),
        show.with_options(when=fit(train).score > 0.2)(fit(train).score),
        show.with_options(when=fit(train).score > 0.5)("never"),
        show.starmap(towline.zip(train, test, "abc"), "extra", key=1),
        show.starmap(towline.product(range(2), large(), test)),
        show.map(towline.product(show.map(train), [None])),
        show.starmap(towline.zip(itertools.count(), "ab")),
        show.starmap(pairs()),
        show.starmap([(1, {2}), (3, {4})]),
        show.starmap([]),
        show.starmap(towline.product(train, [])),
        [show(a, b) for a, b in towline.product("ab", [1])],
    ]

check(body)
"""

FILES = """
@towline.task
def read(path, *more):
    return [str(path), path.read_text(), *more]

@towline.task
def names(paths):
    return [(each.name, each.read_text()) for each in paths]

listing = towline.task(lambda file, folder: sorted(map(str, folder.rglob("*"))), name="listing")
named = towline.task(lambda given: [list(given), given["path"].read_text(), given["label"]], name="named")
first = towline.task(lambda pair: [type(pair).__name__, pair[0].read_text(), pair[1]], name="first")

def body(early=towline.files("early/*")):
    texts = towline.files("data/**/*.txt")
    outside = towline.files(pathlib.Path("data").absolute() / "*/*.txt")
    return [
        read.map(texts),
        read.starmap(towline.product(texts[:2], [1, 2])),
        read.starmap([(each, each.stem) for each in texts]),
        names(texts + texts + outside),
        towline.command("wc", "-c").map(texts),
        read.map(early),
        listing(texts[2], towline.files("data")[0]),
        named({"path": texts[0], "label": {1}}),
        named.map([{"path": each, "label": each.stem} for each in texts]),
        first.map(list(zip(texts, range(9)))),
    ]

check(body)

with towline.WorkerPoolExecutor(1, local=True) as pool:
    for text in ("old", "new"):
        pathlib.Path("data/c.txt").write_text(text)
        assert list(pool.map(read, towline.files("data/c.*"))) == [["data/c.txt", text]]
    assert pool.submit(names, towline.files("data/c.*")).result() == [("c.txt", "new")]
"""


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    for name in ("a b.txt", "c.txt", "one/same.txt", "two/same.txt"):
        shell.write(f"data/{name}", name)
    shell.write("early/found", "outside a workflow")
    return shell


@pytest.mark.parametrize("script", [PARTS, FILES], ids=["parts", "files"])
def test_a_run_gives_what_the_direct_call_gives(shell, script):
    shell.python(shell.write("main.py", HEAD + script))


def test_an_item_is_cached_by_its_own_elements_and_by_a_files_content(shell):
    flow = """
        import towline
        read = towline.task(lambda path, times: path.read_text() * times, name="read", cache=True)
        counts = towline.task(lambda count: list(range(count, 0, -1)), name="counts")

        @towline.workflow
        def flow(count: int):
            return read.starmap(towline.product(towline.files("data/*.txt"), counts(count)))
    """

    def run(count):
        result = json.loads(shell.towline("run", "flow.py", "-p", f"count={count}", "--workers", 1).stdout)
        return result, shell.statuses()["read"]["items"].get("reused", 0)

    shell.write("flow.py", flow)
    assert run(1) == (["a b.txt", "c.txt"], 0)
    shell.write("data/c.txt", "C")
    assert run(2) == (["a b.txta b.txt", "a b.txt", "CC", "C"], 1)


def test_a_relative_path_that_was_not_sent_points_to_towline_files(shell):
    flow = """
        import pathlib, towline
        read = towline.task(lambda given: given["paths"][0].read_text(), name="read")
        flow = towline.workflow(lambda: read({"paths": [pathlib.Path("data/c.txt")]}))
    """
    failed = shell.towline("run", shell.write("flow.py", flow), "--workers", 1, status=1)
    assert "to send data/c.txt along, pass it from towline.files(PATTERN)" in failed.stderr


def test_commands_take_files_by_parameter_and_item_and_leave_globs_under_their_names(shell):
    def cat(name, source, **fields):
        return {"name": name, "command": ["cat", "in"], "inputs": {"in": source}} | fields

    by_item = {"$concat": ["file:data/", {"$item": "value"}, ".txt"]}
    split = "mkdir out; split -b 3 in out/chunk_; echo done > log.txt; "
    split += "cd out; mv chunk_ab other; ln -s other chunk_ab"
    tasks = [
        cat("param", {"$param": "file"}, cache=True),
        cat("items", by_item, forEach=["a b", "one/same"]),
        {"name": "pick", "command": ["echo", "c"], "parse": "lines"},
        cat("picked", by_item, forEach={"$from": "pick"}),
        cat(
            "split",
            "file:data/c.txt",
            command=["sh", "-c", split],
            outputs={"chunks": "out/chunk_*", "log": "log.txt"},
        ),
        cat("list", {"$from": "split", "file": "chunks"}, command=["ls", "in"]),
    ]
    result = [{"$from": name} for name in ("param", "items", "picked", "list")]
    file = shell.manifest("files", parameters={"file": "file:absent"}, tasks=tasks, result=result)
    assert "there is no file" in shell.towline("lint", file, status=2).stderr

    def run():
        return json.loads(
            shell.towline("run", file, "-p", "file=file:data/two/same.txt", "--workers", 1).stdout
        )

    assert run() == ["two/same.txt", ["a b.txt", "one/same.txt"], ["c.txt"], "chunk_aa\nchunk_ab"]
    shell.towline("download", "--local", "@latest", "split", "--to", "got")
    got = {str(each.relative_to(shell.folder / "got/split")) for each in shell.folder.glob("got/split/**/*")}
    assert got == {"chunks", "chunks/chunk_aa", "chunks/chunk_ab", "log", "log.txt"}
    assert (shell.folder / "got/split/chunks/chunk_ab").read_text() == "xt"  # it was a link to no match
    shell.write("data/two/same.txt", "edited")
    assert run()[0] == "edited"


def test_files_may_be_found_at_the_top_of_a_module_but_a_task_must_be_passed_them(shell):
    flow = """
        import towline
        FILES = towline.files("data/*.txt")

        @towline.task
        def read(path):
            return path.read_text()

        @towline.task(run_if="always")
        def count():
            try:
                return len(FILES)
            except towline.InvalidWorkflow as error:
                return str(error)

        flow = towline.workflow(lambda: [read.map(FILES), count()])
    """
    texts, refusal = json.loads(shell.towline("run", shell.write("flow.py", flow), "--workers", 1).stdout)
    assert texts == ["a b.txt", "c.txt"]
    assert "pass them to tasks as arguments" in refusal


def test_files_are_sent_for_the_parameters_that_tasks_give_a_template_and_for_nodes(shell):
    def document(kind, name, **spec):
        head = {"apiVersion": "towline.dev/v1alpha1", "kind": kind, "metadata": {"name": name}}
        return json.dumps(head | {"spec": spec})

    def cat(reference):
        return {"command": ["cat", "in"], "inputs": {"in": {"$concat": ["file:data/", reference, ".txt"]}}}

    def node(name, item):
        definition = cat({"$item": "value"}) | {"forEach": [item]}
        return document("Node", f"run-{name}", dispatch="run", task=name, definition=definition)

    tasks = [{"name": "cat"} | cat({"$param": "sample"})]
    template = document("DispatchTemplate", "show", parameters={"sample": "c"}, tasks=tasks)
    uses = [
        {"name": "fixed", "template": "show", "kwargs": {"sample": "one/same"}},
        {"name": "each", "template": "show", "forEach": ["a b"], "kwargs": {"sample": {"$item": "value"}}},
    ]
    documents = [template, document("Dispatch", "run", open=True, tasks=uses), node("first", "two/same")]
    with shell.started("run", shell.write("run.yaml", "\n---\n".join(documents)), "--workers", "1") as job:
        next(line for line in job.stderr if "is open" in line)
        shell.towline("add", "--local", "@latest", shell.write("node.yaml", node("later", "c")))
        shell.towline("close", "--local", "@latest")
        errors = job.communicate()[1]
    assert job.returncode == 0, errors
