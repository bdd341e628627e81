"""The chart's values reach the core."""

import ast
import dataclasses
from pathlib import Path

import towline_operator
from towline_operator.core.model.config import Config
from towline_operator.kube.settings import Settings

REQUIRED = {"NAMESPACE": "ns", "SERVICE": "s", "POD_NAME": "p", "POD_UID": "u", "STORE_URL": "file:///s"}


def config(**variables):
    variables = REQUIRED | {"WORKER_IMAGE": '{"name": "worker"}'} | variables
    settings = Settings.read({f"TOWLINE_{name}": value for name, value in variables.items()})
    return settings.core_config(1, after_crash=True)


def test_the_core_allows_as_many_writes_as_write_concurrency_asks_for():
    assert config(WRITE_CONCURRENCY="200").node_writes >= 200


def test_the_core_hears_of_a_crash_and_of_the_limit_on_finished_nodes():
    found = config(MAX_FINISHED_NODES="7")
    assert (found.after_crash, found.finished_nodes) == (True, 7)


def test_no_setting_of_the_core_is_set_by_tests_alone():
    trees = (ast.parse(path.read_text()) for path in Path(towline_operator.__file__).parent.rglob("*.py"))
    calls = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call))
    setting = (call for call in calls if ast.unparse(call.func) in ("Config", "replace"))
    given = {keyword.arg for call in setting for keyword in call.keywords}
    assert {field.name for field in dataclasses.fields(Config)} <= given
