"""Damage in the store is named, and costs no more than what it has destroyed."""

import json

import pytest
from tests.integration.shell import Shell

SOURCE = """
def large(kind):
    return {"text": "x" * 9000, "bytes": b"y" * 9000}[kind]

def talk(word):
    print(word, "begins")
    print(word, "ends")
    open("out", "w").write(word)
"""


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


def objects(shell, holding):
    return [path for path in shell.home.glob("store/v1/local/*/objects/*") if holding in path.read_bytes()]


def test_the_result_command_fails_on_an_object_that_is_damaged_or_missing(shell):
    tasks = [{"name": kind, "call": "large", "args": [kind]} for kind in ("text", "bytes")]
    shell.towline("run", shell.manifest("flow", source=SOURCE, tasks=tasks, result={"$from": "text"}))
    (text,), (pickle,) = objects(shell, b"xxx"), objects(shell, b"yyy")

    def refusal(*task):
        done = shell.towline("result", "--local", "@latest", *task, status=2)
        assert done.stdout == "" and "towline retry" in done.stderr
        return done.stderr

    text.write_bytes(text.read_bytes().replace(b"xx", b"xz", 1))
    pickle.write_bytes(pickle.read_bytes()[:100])
    assert f"{text.name} of flow" in refusal() and "is damaged" in refusal("bytes")
    text.unlink()
    assert f"no object {text.name}" in refusal()


def test_a_log_piece_that_is_cut_short_costs_only_its_end(shell):
    tasks = [{"name": word, "call": "talk", "args": [word]} for word in ("cut", "emptied", "whole")]
    shell.towline("run", shell.manifest("flow", source=SOURCE, tasks=tasks))
    for path in shell.home.glob("store/v1/local/*/logs/*/*"):
        data = path.read_bytes()
        path.write_bytes(b"" if b"emptied" in data else data.partition(b"cut ends")[0])
    said = shell.towline("logs", "--local", "@latest").stdout
    assert "cut | cut begins\n" in said and "whole | whole ends\n" in said and "cut ends" not in said
    assert "cut | [towline: some output is lost here" in said
    assert "damaged in the store" in shell.towline("logs", "--local", "@latest", "emptied").stdout


def test_download_spells_out_control_characters_in_names(shell):
    names = ["a\x1b[31m\nb", "c\u202ed/é f"]
    tasks = [{"name": name, "call": "talk", "args": ["w"], "outputs": {"o\tut": "out"}} for name in names]
    shell.towline("run", shell.manifest("flow", source=SOURCE, tasks=tasks))
    shell.python("-c", "import towline; towline.get_run('@latest', local=True).download('got')")
    found = {str(path.relative_to(shell.folder)) for path in shell.folder.glob("got/**/*") if path.is_file()}
    assert found == {
        f"got/{task}/{name}" for task in ("a%1B[31m%0Ab", "c%E2%80%AEd/é f") for name in ("o%09ut", "out")
    }


def test_download_writes_what_can_be_read_and_then_names_the_damage(shell):
    tasks = [
        {"name": word, "call": "talk", "args": [word], "outputs": {"o": "out"}} for word in ("gone", "kept")
    ]
    mapped = {
        "name": "map",
        "call": "talk",
        "args": ["item"],
        "forEach": {"range": 1},
        "outputs": {"o": "out"},
    }
    shell.towline("run", shell.manifest("flow", source=SOURCE, tasks=[mapped, *tasks]))
    objects(shell, b"gone")[0].unlink()
    for segment in objects(shell, b'"records"'):
        segment.write_bytes(segment.read_bytes()[:-20])
    said = shell.towline("download", "--local", "@latest", status=2).stderr
    assert "records of items, is damaged or missing (and 1 more)" in said
    assert [path.read_text() for path in shell.folder.glob("**/o")] == ["kept"]


RETRIED = """
import time

def note(name, file):
    with open(file, "a") as starts:
        print(name, file=starts)

def make(name, file):
    note(name, file)
    return [name.encode() * 3000] * 200 if name == "nested" else name * 3000

def item(index, file):
    note(f"item{index}", file)
    time.sleep(0.3)  # so that items are recorded in several segments
    return index

def sizes(*values):
    return [len(value) for value in values]
"""


def test_a_retry_reuses_what_can_be_read_and_runs_the_rest(shell):
    starts, names = shell.folder / "starts", ["whole", "gone", "cut", "flipped", "nested"]
    tasks = [{"name": name, "call": "make", "args": [name, str(starts)]} for name in names]
    tasks += [
        {"name": "walk", "call": "sizes", "forEach": {"$from": "nested"}},
        {"name": "map", "call": "item", "args": [{"$item": "index"}, str(starts)], "forEach": {"range": 4}},
    ]
    result = [{"$from": name} for name in (*names, "map")]
    file = shell.manifest("flow", source=RETRIED, tasks=tasks, result=result)
    first = shell.towline("run", file, "--workers", 1).stdout

    objects(shell, b"gonegone")[0].unlink()
    objects(shell, b"nestednested")[0].unlink()  # which only a stored list names
    (cut,), (flipped,) = objects(shell, b"cutcut"), objects(shell, b"flippedflipped")
    cut.write_bytes(cut.read_bytes()[:-9])
    flipped.write_bytes(flipped.read_bytes().replace(b"f", b"g", 1))
    shown = json.loads(shell.towline("get", "--local", "@latest", "-o", "json").stdout)
    newest = cut.with_name(shown["tasks"][-1]["status"]["items"]["segment"])
    lost = [f"item{index}" for index in json.loads(newest.read_bytes())["records"]]
    newest.write_bytes(newest.read_bytes()[:-20])
    report = shell.towline("report", "--local", "@latest")
    assert "records of items, is damaged" in report.stderr and "Succeeded" in report.stdout

    starts.unlink()
    assert shell.towline("retry", "--local", "@latest").stdout == first
    assert sorted(starts.read_text().split()) == sorted([*names[1:], *lost]) and len(lost) < 4
