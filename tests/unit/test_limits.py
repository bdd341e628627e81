"""Input up to a limit is taken, and input past one is refused by its name."""

import base64
import gzip
import hashlib
import json
from pathlib import Path

import pytest

from towline.cli import loading
from towline.graph import compile_graph
from towline.manifest import documents, graph_limits, reader
from towline.protocol import limits
from towline.resources.problems import Invalid

HEAD = "apiVersion: towline.dev/v1alpha1\nkind: Dispatch\nmetadata: {name: test}\nspec:\n"


def task(name="a", **fields):
    return {"name": name, "call": "m:f", **fields}


def chain(count):
    return [task(f"t{n}", dependsOn=[f"t{n - 1}"] if n else []) for n in range(count)]


@pytest.fixture
def lint(tmp_path):
    def lint(text=None, **spec):
        (tmp_path / "m.yaml").write_text(HEAD + (text or f"  {json.dumps(spec)}"))
        return reader.read(str(tmp_path / "m.yaml")).report()

    return lint


def unpacking(text):
    with pytest.raises(Invalid) as refusal:
        compile_graph({"packedTasks": {"digest": "0" * 64}}, text)
    return str(refusal.value)


@pytest.mark.slow
def test_a_chain_of_ten_thousand_tasks_is_taken(lint):
    assert lint(tasks=chain(10_000)) == ""


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"tasks": [0] * (limits.TASKS + 1)}, "100,001 tasks, and the limit is 100,000"),
        ({"tasks": [task(forEach={"range": limits.ITEMS + 1})]}, "the limit, 5,000,000"),
        ({"tasks": [task(args=json.loads("[" * 66 + "]" * 66))]}, "more than 64 deep"),
        ({"tasks": [task(args=[{"$value": "[" * 80 + "]" * 80}])]}, "more than 64 deep"),
        ({"tasks": [task()], "source": "#" * (limits.SOURCE_BYTES + 1)}, "at most 524288 characters"),
        ({"tasks": [task()], "parameters": {"p": "x" * limits.SPEC_BYTES}}, "the limit is 1,408 KiB"),
        ({"tasks": [task(outputs={"o" * 254: "o"})]}, "at most 253 characters"),
        ({"tasks": chain(100), "defaults": {"env": {"A": [0] * 60_000}}}, "limit of 5,000,000 values"),
        (
            {"tasks": [task()], "result": [{"$from": "a", "path": [n]} for n in range(limits.PARTS + 1)]},
            "over 10,000 parts",
        ),
        (
            {
                "tasks": [task(f"t{n}", args=[{"$param": "p"}]) for n in range(300)],
                "parameters": {"p": "x" * limits.MIB},
            },
            "over the limit of 256 MiB",
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
@pytest.mark.slow
def test_a_manifest_past_a_limit_is_refused(lint, spec, words):
    assert words in lint(**spec)


def test_too_many_edges_are_refused(lint, monkeypatch):
    monkeypatch.setattr(limits, "EDGES", 8)
    assert lint(tasks=chain(9)) == ""
    assert "9 edges; the limit is 8" in lint(tasks=chain(10))


def test_a_file_of_too_many_values_or_bytes_is_refused(lint, monkeypatch):
    monkeypatch.setattr(limits, "VALUES", 100)
    assert "limit of 100 values" in lint(tasks=[task(args=[0] * 200)])
    monkeypatch.setattr(limits, "UNPACKED_BYTES", limits.MIB)
    assert "larger than the limit of 1 MiB" in lint("#" * limits.MIB)


@pytest.mark.parametrize("level", ["[{}]", "{{<<: [{}]}}"], ids=["lists", "merge keys"])
def test_aliases_that_multiply_are_refused(lint, level):
    levels = [f"    l{n}: &l{n} {level.format(', '.join([f'*l{n - 1}'] * 9))}\n" for n in range(1, 30)]
    assert "limit of 32 MiB" in lint(f"  parameters:\n    l0: &l0 {{a: b}}\n{''.join(levels)}")


def test_a_packed_graph_is_judged_before_it_is_parsed(monkeypatch):
    assert "limit of 5,000,000 values" in unpacking(gzip.compress(b"[" + b"[]," * limits.VALUES, 1))
    assert "1 to 100,000 tasks" in unpacking(gzip.compress(json.dumps([0] * (limits.TASKS + 1)).encode()))
    monkeypatch.setattr(limits, "UNPACKED_BYTES", limits.MIB)
    assert "limit of 1 MiB" in unpacking(gzip.compress(b" " * (limits.MIB + 1)))


@pytest.mark.parametrize(
    "fields", [{"dependsOn": ["x"] * 5000}, {f"field{n}": 0 for n in range(5000)}], ids=["names", "fields"]
)
def test_the_search_for_problems_stops(fields):
    with pytest.raises(Invalid) as refusal:
        compile_graph({"tasks": [task(**fields)]})
    assert len(refusal.value.problems) == 1000


def test_commas_in_text_do_not_count_as_values():
    packed = gzip.compress(json.dumps([task(args=['\\",' + "," * limits.VALUES])]).encode(), 1)
    assert compile_graph({"packedTasks": {"digest": "0" * 64}}, packed).vertices


def test_the_manual_states_the_limits():
    table = (Path(__file__).parents[2] / "docs/workflows.md").read_text().partition("## Limits")[2]
    counts = ("TASKS", "INLINE_TASKS", "EDGES", "ITEMS", "ITEMS_IN_ALL", "VALUES", "PARTS", "ENTRIES")
    for name in (*counts, "NESTING", "DEPTH", "COUNTERS", "WORKERS", "GANG"):
        assert f" {getattr(limits, name):,}" in table, name
    sizes = ("SOURCE", "SPEC", "NODE_SPEC", "PARTS", "ALIAS", "UNPACKED", "OBJECT", "MESSAGE", "INPUT")
    for name in (*sizes, "PARAMETER"):
        size = getattr(limits, f"{name}_BYTES")
        assert any(
            f" {size / getattr(limits, unit.upper()):,g} {unit}" in table for unit in ("KiB", "MiB", "GiB")
        )


@pytest.mark.parametrize("parents", [{"dependsOn": list("abcaa")}, {"args": [{"$from": n} for n in "abca"]}])
def test_too_many_edges_are_refused_before_the_document_is_built(lint, monkeypatch, parents):
    tasks = [*map(task, "abc"), *(task(name, **parents) for name in "xyz")]
    tasks.append(task("data", args=[{"$literal": {"$from": "a"}}, {"dependsOn": ["a"]}]))
    monkeypatch.setattr(limits, "EDGES", 9)
    assert lint(tasks=tasks) == ""
    monkeypatch.setattr(limits, "EDGES", 8)
    monkeypatch.delattr(documents, "_Composer")
    assert "9 edges; the limit is 8" in lint(tasks=tasks)


def test_lint_counts_the_items_that_are_sure_to_exist(tmp_path, capsys):
    def passes(*tasks, assignments=()):
        spec = {"parameters": {"n": limits.ITEMS, "on": True}, "tasks": tasks}
        (tmp_path / "m.yaml").write_text(f"{HEAD}  {json.dumps(spec)}")
        return loading.lint([str(tmp_path / "m.yaml")], list(assignments), strict=False)

    full = [
        task("c", forEach={"$each": "b"}),
        task("b", forEach={"$each": "a"}),
        task("a", forEach={"range": limits.ITEMS}),
        task("d", forEach={"range": {"$param": "n"}}),
    ]
    assert passes(*full)
    assert passes(*full, task("e", forEach=[1], when={"$param": "on"}))
    assert passes(*full, task("e", forEach=[1]), assignments=["n=5"])
    assert not passes(*full, task("e", forEach=[1]))
    assert "20,000,001 items in all, which is over the limit of 20,000,000" in capsys.readouterr().err
    assert not passes(full[-1], assignments=["n=5000001"])


def test_lint_counts_the_items_of_packed_tasks(tmp_path, capsys):
    packed = gzip.compress(
        json.dumps([task(name, forEach={"range": limits.ITEMS}) for name in "abcde"]).encode()
    )
    spec = {
        "packedTasks": {
            "digest": hashlib.sha256(packed).hexdigest(),
            "data": base64.b64encode(packed).decode(),
        }
    }
    (tmp_path / "m.yaml").write_text(f"{HEAD}  {json.dumps(spec)}")
    assert not loading.lint([str(tmp_path / "m.yaml")], [], strict=False)
    assert "25,000,000 items in all" in capsys.readouterr().err


@pytest.mark.parametrize("items", [{"$each": "a"}, {"$each": []}, {"$param": "unknown"}, {"$value": "{"}])
def test_counting_items_leaves_an_invalid_task_to_the_compiler(items):
    spec = {"tasks": [task("a", forEach=items)]}
    graph_limits.check_items(spec)
    with pytest.raises(Invalid):
        compile_graph(spec)
