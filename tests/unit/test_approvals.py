"""How an approval is written in Python, and what `lint` refuses."""

import pytest
from tests.unit.test_authoring import echo, tasks
from tests.unit.test_graph import compiled

import towline
from towline.errors import TowlineError
from towline.resources.problems import Invalid


def body():
    approved = towline.approval(["Ship ", echo(1), "?"], approvers="leads", timeout="1h")
    return echo(approved["value"])


def test_an_approval_is_a_task_in_a_workflow():
    message = {"$concat": ["Ship ", {"$from": "echo"}, "?"]}
    assert tasks(body)["approval"] == {
        "approval": {"message": message, "approvers": ["leads"]},
        "timeout": "3600s",
    }


def test_a_direct_call_approves_nothing():
    with pytest.raises(TowlineError, match="nobody can approve a direct call"):
        body()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"call": "a:b"}, "approval cannot have call"),
        ({"forEach": [1]}, "approval cannot have call, command, forEach"),
        ({"sleep": "1s"}, "at most one of sleep and approval"),
        ({"approval": {"approvers": "ann"}}, "approvers"),
        ({"approval": {"message": ["Ship?"]}}, "approval.message takes text"),
        ({"approval": {"message": {"$from": "nobody"}}}, "nobody"),
    ],
)
def test_a_wrong_approval_is_refused(fields, message):
    with pytest.raises(Invalid, match=message):
        compiled({"name": "a", "approval": {}} | fields)
