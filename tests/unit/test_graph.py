import base64
import gzip

import pytest

from towline.data import encoded
from towline.graph import compile_graph, extend
from towline.protocol import limits
from towline.protocol.source_index import SourceIndex
from towline.resources.problems import Invalid


def task(name, **fields):
    return {"name": name, "call": "module:function"} | fields


def compiled(*tasks, **spec):
    return compile_graph({"tasks": list(tasks)} | spec)


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ([task("a"), task("a")], "task 'a': another task has the same name"),
        ([task("load"), task("b", dependsOn=["lod"])], "unknown task 'lod' (did you mean 'load'?)"),
        ([task("a", dependsOn=["b"]), task("b", args=[{"$from": "a"}])], "cycle: 'a' needs 'b' needs 'a'"),
        ([task("a", group="g", dependsOn=["g"])], "the group 'g'"),
        ([task("a", group="b"), task("b")], "the name of its group, 'b', is taken"),
        ([task("a", group="g"), task("b", args=[{"$from": "g"}])], "only dependsOn can name a group"),
        ([task("a", call="missing")], "spec.source defines no function 'missing'"),
        ([task("a", args=[{"$form": "a"}])], "$form is not a reference (did you mean '$from'?)"),
        (
            [task("a", args=[{"$item": "value"}])],
            "only the arguments, command and env of a task with forEach",
        ),
        ([task("a", args=[{"$secret": {"name": "s", "key": "k"}}])], "only env can use"),
        ([task("a", env={"A": {"$secret": {"name": "..", "key": "k"}}})], "$secret takes"),
        ([task("a", when="x > 1")], "it has no expressions"),
        ([task("a"), task("b", forEach={"$each": "a"})], "$each names 'a', which has no forEach"),
        ([task("a", forEach={"range": limits.ITEMS + 1})], "the limit, 5,000,000"),
        ([task("a", outputs={"out": "../x"})], "not a path inside"),
        ([task("a", inputs={"/etc/x": "file:x"})], "not a path inside"),
        ([task("a"), task("b", inputs={"x": {"$from": "a", "file": "out"}})], "has no output 'out'"),
        ([task("a", retries={"onErorr": 1})], "unknown field 'onErorr' (did you mean 'onError'?)"),
        ([task("a", priority="3")], "priority"),
    ],
)
def test_a_mistake_is_named_with_its_task(tasks, message):
    with pytest.raises(Invalid) as invalid:
        compiled(*tasks)
    assert message in str(invalid.value)
    assert str(invalid.value).startswith("task '")


def test_defaults_merge_by_key_but_not_into_a_reference_or_another_executor():
    defaults = {"retries": {"onError": 2}, "env": {"A": {"x": 1}, "B": "b"}}
    defaults["executor"] = {"use": "ssh", "options": {"host": "h"}}
    own = task("a", retries={"onLoss": 0}, env={"A": {"$param": "p"}}, executor={"use": "other"})
    merged = compiled(own, defaults=defaults, parameters={"p": 1}).vertices[0].task
    assert (merged.retries.on_error, merged.retries.on_loss) == (2, 0)
    assert merged.env == {"A": {"$param": "p"}, "B": "b"}
    assert merged.executor.options == {}


def test_a_barrier_costs_an_edge_for_each_task_on_either_side():
    graph = compiled(
        *(task(f"a{n}", group="first") for n in range(100)),
        *(task(f"b{n}", dependsOn=["first"]) for n in range(100)),
    )
    assert sum(len(graph.vertex(each).parents) for each in graph.order) == 200


def test_the_result_is_that_of_the_only_leaf_apart_from_handlers_and_services():
    graph = compiled(
        task("a"), task("b", dependsOn=["a"]), task("db", service={}), task("z", runIf="always"), open=True
    )
    assert graph.result == {"$from": "b"}
    extend(graph, 4, "c", {"call": "module:function"})
    assert graph.result is None


def test_a_packed_graph_that_unpacks_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", limits.MIB)
    data = gzip.compress(b" " * (2 * limits.MIB))
    packed = {"digest": encoded.digest_of(data), "data": base64.b64encode(data).decode()}
    with pytest.raises(Invalid, match="more than the limit of 1 MiB"):
        compile_graph({"packedTasks": packed})


SOURCE = """\
import math
SCALE = 2
def helper(x): return x * SCALE
def fit(x): return helper(x)
def other(): return math.pi
"""


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("def fit", "# a comment\n\ndef fit", True),
        ("math.pi", "math.e", True),
        ("x * SCALE", "x + SCALE", False),
        ("SCALE = 2", "SCALE = 3", False),
        ("SCALE = 2", "SCALE = 2\nprint('any statement may matter')", False),
    ],
)
def test_a_functions_version_follows_the_code_that_it_can_reach(old, new, same):
    assert (
        SourceIndex(SOURCE).version("fit") == SourceIndex(SOURCE.replace(old, new)).version("fit")
    ) == same


@pytest.mark.parametrize(
    "source",
    [
        "from functools import singledispatch as s\n@s\ndef f(x): ...\n@f.register\ndef _(x: int): return {}",
        "TABLE = []\ndef add(g): TABLE.append(g)\n@add\ndef g(): return {}\ndef f(): return TABLE[0]()",
        "TABLE = []\ndef fill(): TABLE.append({})\ndone = fill()\ndef f(): return TABLE",
        "def inner(): return {}\ndef f(): return dict(spec=dict(tasks=[dict(name='x', call='inner')]))",
    ],
)
def test_a_functions_version_follows_code_that_it_reaches_without_naming_it(source):
    assert SourceIndex(source.format(1)).version("f") != SourceIndex(source.format(2)).version("f")
