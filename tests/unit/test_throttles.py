"""How a throttle is written in Python, and what `lint` refuses."""

import pytest
from tests.unit.test_authoring import echo, tasks
from tests.unit.test_graph import compiled

from towline.resources.problems import Invalid


def test_a_throttle_is_an_option_of_a_task():
    def body():
        echo.with_options(name="short", throttle=4).map([1, 2])
        echo.with_options(name="long", throttle={"key": "my_api", "rate": "10/s"})(1)

    found = tasks(body)
    assert found["short"]["throttle"] == {"concurrency": 4}
    assert found["long"]["throttle"] == {"key": "my_api", "rate": "10/s"}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"throttle": {"key": "db"}}, "needs concurrency or rate"),
        ({"throttle": {"concurrency": 0}}, "concurrency"),
        *(({"throttle": {"rate": rate}}, "is not a rate") for rate in ("0/s", "10", "1.5/s", "1/w", "1/s\n")),
        ({"gang": {"size": 2}}, "throttle cannot go with"),
        ({"service": {}}, "throttle cannot go with"),
        ({"runOn": "everyHost"}, "throttle cannot go with"),
    ],
)
def test_a_wrong_throttle_is_refused(fields, message):
    with pytest.raises(Invalid, match=message):
        compiled({"name": "a", "command": ["true"], "throttle": {"concurrency": 1}} | fields)
