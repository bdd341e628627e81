"""What `lint` says of `notify`."""

import pytest

from towline.graph import compile_graph
from towline.resources.problems import Invalid

HOOK = {"urlFrom": {"env": "HOOK"}}


def graph_of(entry, name="t"):
    return compile_graph({"notify": [entry], "tasks": [{"name": name, "command": ["true"]}]})


def test_on_is_also_taken_as_kubectl_sends_it_when_it_is_not_quoted():
    assert graph_of(HOOK | {"true": ["succeeded"]}).spec.notify[0].on == ["succeeded"]


@pytest.mark.parametrize(
    ("entry", "name", "problem"),
    [
        ({"urlFrom": {}}, "t", "either secret and key, or env"),
        ({"urlFrom": {"secret": "s"}}, "t", "either secret and key, or env"),
        ({"urlFrom": {"secret": "s", "key": "k", "env": "E"}}, "t", "either secret and key, or env"),
        ({"urlFrom": {"secret": "s", "key": ".."}}, "t", "key"),
        (HOOK | {"on": ["finished"]}, "t", "'failed', 'succeeded' or 'approval'"),
        (HOOK, "notify-1", "needs the name 'notify-1'"),
    ],
)
def test_a_bad_entry_is_refused(entry, name, problem):
    with pytest.raises(Invalid, match=problem):
        graph_of(entry, name)
