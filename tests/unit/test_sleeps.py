"""How a sleep is written in Python, and what `lint` refuses beside it."""

import time
from datetime import timedelta

import pytest
from tests.unit.test_authoring import echo, tasks
from tests.unit.test_graph import compiled

import towline
from towline.resources.problems import Invalid


def body():
    pause = towline.sleep("1m30s", after=echo(1))
    towline.sleep(timedelta(seconds=2), name="never", when=False)
    return echo.after(pause)(2)


def test_a_sleep_is_a_task_in_a_workflow():
    found = tasks(body)
    assert found["sleep"] == {"sleep": "90s", "dependsOn": ["echo"]}
    assert found["never"] == {"sleep": "2s", "when": False}
    assert list(found.values())[-1]["dependsOn"] == ["sleep"]


def test_a_direct_call_sleeps_in_place(monkeypatch):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    assert (body(), slept) == (2, [90])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"sleep": "soon"}, "not a duration"),
        ({"call": "a:b"}, "sleep cannot have call"),
        ({"call": "a:b", "command": ["true"]}, "sleep cannot have call"),
        ({"forEach": [1]}, "sleep cannot have call, command, forEach"),
        ({"outputs": {"a": "a"}}, "sleep cannot have args"),
    ],
)
def test_a_sleep_with_work_to_do_is_refused(fields, message):
    with pytest.raises(Invalid, match=message):
        compiled({"name": "a", "sleep": "1s"} | fields)
