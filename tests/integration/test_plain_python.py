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

def body():
    texts = towline.files("data/**/*.txt")
    outside = towline.files(pathlib.Path("data").absolute() / "*/*.txt")
    return [
        read.map(texts),
        read.starmap(towline.product(texts[:2], [1, 2])),
        read.starmap([(each, each.stem) for each in texts]),
        names(texts + texts + outside),
        towline.command("wc", "-c").map(texts),
    ]

check(body)
"""


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    for name in ("a b.txt", "c.txt", "one/same.txt", "two/same.txt"):
        shell.write(f"data/{name}", name)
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
        flow = towline.workflow(lambda: towline.task(pathlib.Path.read_text)(pathlib.Path("data/c.txt")))
    """
    failed = shell.towline("run", shell.write("flow.py", flow), "--workers", 1, status=1)
    assert "to send data/c.txt along, pass it from towline.files(PATTERN)" in failed.stderr


def test_commands_take_files_by_parameter_and_item_and_leave_globs_under_their_names(shell):
    def cat(name, source, **fields):
        return {"name": name, "command": ["cat", "in"], "inputs": {"in": source}} | fields

    by_item = {"$concat": ["file:data/", {"$item": "value"}, ".txt"]}
    split = "mkdir out; split -b 3 in out/chunk_; touch out/other; echo done > log.txt"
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
    shell.write("data/two/same.txt", "edited")
    assert run()[0] == "edited"
