"""`zip`, `product` and annotations, as far as they show without a run."""

import itertools
import typing

import pytest
import yaml

import towline
from towline.protocol import combinations

unknown = towline.task(lambda: [], name="unknown")
add = towline.task(lambda a, b: a + b, name="add")


@towline.task
def many() -> tuple[int, ...]:
    return ()


@towline.task
def bare() -> typing.List:  # noqa: UP006
    return []


@pytest.mark.parametrize("lengths", [(3,), (2, 3), (3, 1, 2), (2, 0)])
@pytest.mark.parametrize(("kind", "reference"), [("zip", zip), ("product", itertools.product)])
def test_positions_are_those_of_the_standard_library(kind, reference, lengths):
    found = [combinations.positions(kind, lengths, each) for each in range(combinations.count(kind, lengths))]
    assert found == list(map(list, reference(*map(range, lengths))))


def test_a_large_product_is_one_small_task():
    flow = towline.workflow(lambda: add.starmap(towline.product(range(2000), range(2000))))
    assert len(text := flow.manifest()) < 5000
    assert len(yaml.safe_load(text)["spec"]["tasks"]) == 1


def test_a_template_can_follow_a_mapped_task():
    flow = towline.workflow(lambda: towline.template("t", "p").map(add.map([1], 2)))
    assert yaml.safe_load(flow.manifest())["spec"]["tasks"][1]["forEach"] == {"$each": "add"}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda: add.starmap(unknown()), r"annotate that task as returning list\[tuple\[A, B\]\]"),
        (lambda: add.starmap([(1, 2), (3,)]), "items of one length"),
        (lambda: add.starmap(towline.zip([1], [2], [3])), "too many positional arguments"),
        (lambda: add(*many()), r"annotate the task as returning tuple\[A, B\]"),
        (lambda: list(towline.zip(unknown(), [1])), "goes only to task.starmap or task.map"),
        (lambda: add(towline.zip(unknown(), [1]), 1), "goes only to task.starmap or task.map"),
        (lambda: add.map(towline.files("absent/*.txt"), 1), "no file matches 'absent/"),
        (lambda: add((towline.files(__file__)[0],), 1), "cannot travel in this tuple"),
        (lambda: add(towline.zip(towline.files(__file__), [1]), 1), "cannot travel in this tuple"),
        (lambda: add.starmap(towline.zip(itertools.count(), unknown())), "itertools.count is endless"),
        (lambda: towline.template("t", "p").map(towline.files(__file__)), "parameter of the template 't'"),
        (
            lambda: towline.template("t")(p={"b": towline.files(__file__), "a": 1}),
            "parameter of the template",
        ),
        (lambda: add(unknown().after, 1), "is the method that orders tasks, and not a field"),
        (lambda: add(bare()[0].score, 1), "annotate the result as a dataclass"),
    ],
)
def test_a_refusal_names_the_fix(body, message):
    with pytest.raises((towline.InvalidWorkflow, TypeError), match=message):
        towline.workflow(body).manifest()
