"""How conditions are written in Python, and which ones `lint` refuses."""

import datetime
import json

import numpy
import pytest
from tests.unit.test_authoring import echo, spec, tasks
from tests.unit.test_graph import compiled, task

import towline
from towline.data import encoded, values
from towline.resources.problems import Invalid

RESULT = {"$from": "echo"}


def guarded(condition):
    return lambda: echo.with_options(name="guarded", when=condition(echo(1)))(2)


@pytest.mark.parametrize(
    ("condition", "written"),
    [
        (lambda x: x["score"] > 0.9, {"gt": [RESULT | {"path": ["score"]}, 0.9]}),
        (lambda x: numpy.float32(0.5) <= x, {"ge": [RESULT, 0.5]}),
        (lambda x: ~(x == "a") | False, {"any": [{"not": {"eq": [RESULT, "a"]}}, False]}),
        (lambda x: x & (x != 1) & (x < x), {"all": [RESULT, {"ne": [RESULT, 1]}, {"lt": [RESULT, RESULT]}]}),
    ],
)
@pytest.mark.slow
def test_operators_on_results_make_a_condition(condition, written):
    assert tasks(guarded(condition))["guarded"]["when"] == written


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        (lambda x: 0 < x < 1, "cannot be compared, except in a task's `when`"),
        (lambda x: x in [1, 2], "cannot be compared"),
        (lambda x: echo([x > 1]), "cannot be compared"),
        (lambda x: echo(~x), "cannot be computed with"),
        (lambda x: x & 3, "cannot be computed with"),
        (lambda x: {x}, "a member of a set"),
        (lambda x: {x == 1}, "a member of a set"),
        (lambda x: x > datetime.date(2026, 1, 1), "only small JSON values"),
    ],
)
def test_any_other_use_of_a_condition_is_refused(condition, message):
    with pytest.raises(towline.InvalidWorkflow, match=message):
        spec(guarded(condition))


@pytest.mark.filterwarnings("ignore:Bitwise inversion")
def test_a_direct_call_honours_a_negated_condition():
    assert (guarded(lambda x: ~(x > 0))(), guarded(lambda x: ~(x > 5))()) == (None, 2)


def test_a_numpy_float_can_be_compared_and_keeps_its_keys(tmp_path):
    text = values.encode(numpy.float64(-1.5e-9), tmp_path).text
    tree = json.loads(text)
    assert encoded.scalar_of(tree) == -1.5e-9
    del tree[encoded.PICKLE][encoded.FLOAT]
    for respell in (encoded.canonical, encoded.without_keys):
        assert respell(text) == respell(encoded.dumps(tree))


def test_if_skipped_is_an_option_and_a_default():
    assert tasks(lambda: echo(1), defaults={"if_skipped": "skip"})["echo"]["ifSkipped"] == "skip"


@pytest.mark.parametrize("default", ["run", "skip"])
@pytest.mark.parametrize("own", ["run", "skip"])
@pytest.mark.slow
def test_a_tuple_is_skipped_only_with_the_task_that_takes_it_and_never_as_the_result(default, own):
    def body():
        maybe = echo(1)
        return maybe, echo.with_options(name="join", if_skipped=own)(((maybe, 2), 3))

    made = tasks(body, defaults={"if_skipped": default})
    tuples = [each.get("ifSkipped", "run") for name, each in made.items() if name.startswith("make-tuple")]
    assert tuples == [own, own, "run"]


@pytest.mark.parametrize(
    ("when", "message"),
    [
        ({"gte": [1, 2]}, "did you mean 'g[te]'"),
        ({"eq": [1]}, "eq takes a list of two values"),
        ({"all": True}, "all takes a list of conditions"),
        ({"not": "x > 1"}, "it has no expressions"),
        ({"lt": ["1", 2]}, 'the string "1" and the number 2'),
        ({"in": [1, "123"]}, "in needs a list"),
        ({"any": [{"eq": [{"$from": "absent"}, 1]}]}, "unknown task 'absent'"),
    ],
)
def test_a_malformed_condition_is_refused_before_the_run(when, message):
    with pytest.raises(Invalid, match=message):
        compiled(task("a", when=when))
