"""What `lint` says of templates, and how a deployed workflow gets its arguments."""

import dataclasses
import datetime
from pathlib import Path

import pytest
import yaml

from towline.authoring import arguments
from towline.errors import NewerFormat
from towline.graph import templates
from towline.manifest import reader

SAY = {"name": "say", "command": ["echo", {"$param": "day"}]}
LOAD = (
    "DispatchTemplate",
    "load",
    {"parameters": {"day": ""}, "requiredParameters": ["day"], "tasks": [SAY]},
)


def findings(tmp_path, *resources):
    documents = [
        {"apiVersion": "towline.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}
        for kind, name, spec in resources
    ]
    (tmp_path / "file.yaml").write_text(yaml.safe_dump_all(documents))
    return reader.read(str(tmp_path / "file.yaml")).report()


@pytest.mark.parametrize(
    ("kind", "spec", "message"),
    [
        ("Dispatch", {"template": "load", "parameters": {"day": 1, "dya": 1}}, "no parameter 'dya'"),
        ("Dispatch", {"template": "load"}, "needs a value for the parameter 'day'"),
        ("Dispatch", {"template": "load", "tasks": [SAY]}, "names a template cannot have tasks"),
        ("Dispatch", {"tasks": [{"name": "a", "template": "load"}]}, "task 'a': the template 'load' needs"),
        ("Dispatch", {"tasks": [{"name": "a", "template": "load", "args": [1]}]}, "template takes kwargs"),
        ("Dispatch", {"tasks": [SAY | {"template": "load"}]}, "template cannot have call, command"),
        ("DispatchTemplate", {"tasks": [{"name": "a", "template": "other"}]}, "'other' runs 'other'"),
        ("DispatchTemplate", {"tasks": [SAY]}, "unknown parameter 'day'"),
        ("DispatchTemplate", LOAD[2] | {"retryOf": "run"}, "retryOf"),
        ("DispatchTemplate", LOAD[2] | {"requiredParameters": ["week"]}, "requiredParameters names 'week'"),
        ("DispatchSchedule", {"cron": "@daily", "dispatch": {"template": "load"}}, "needs a value"),
    ],
)
def test_a_mistake_is_named(tmp_path, kind, spec, message):
    assert message in findings(tmp_path, LOAD, (kind, "other", spec))


def test_a_time_parameter_is_a_value_and_an_absent_template_is_no_mistake(tmp_path):
    schedule = {"cron": "@daily", "timeParameters": {"day": {}}, "dispatch": {"template": "load"}}
    elsewhere = {"template": "elsewhere", "parameters": {"any": 1}, "refresh": ["task"]}
    assert findings(tmp_path, LOAD, ("DispatchSchedule", "s", schedule), ("Dispatch", "d", elsewhere)) == ""


def test_two_templates_cannot_share_a_name(tmp_path):
    assert "another DispatchTemplate in this file is named 'load'" in findings(tmp_path, LOAD, LOAD)


@dataclasses.dataclass
class Box:
    size: int


def flow(
    year: int,
    anything,
    names: list[str] = ["a"],  # noqa: B006
    rate: float = 1,
    pair: tuple[int, int] = (1, 2),
    box: Box | None = None,
    folder=Path("here"),
    day: datetime.date | None = None,
    text: str = "x",
): ...


def test_declared_parameters_give_the_functions_own_defaults():
    given = arguments.declare(flow) | {"year": "2026", "anything": "7"}
    expected = (2026, "7", ["a"], 1, (1, 2), None, Path("here"), None, "x")
    assert repr(arguments.bind_parameters(flow, given).args) == repr(expected)


def test_values_of_a_manifest_take_the_annotated_types():
    given = {"year": 2026, "anything": None, "rate": "0.5", "pair": [3, 4], "box": {"size": 2}}
    given |= {"folder": "there", "day": "2026-03-04", "text": "1.10"}
    expected = (2026, None, ["a"], 0.5, (3, 4), Box(2), Path("there"), datetime.date(2026, 3, 4), "1.10")
    assert arguments.bind_parameters(flow, arguments.declare(flow) | given).args == expected


def test_a_runs_record_of_templates_keeps_its_format():
    sample = (Path(__file__).parents[1] / "integration/formats/v1/templates.json").read_bytes()
    found = templates.unpack(sample)
    assert (found["outer"].generation, found["outer"].uses) == (3, (templates.Use("a", "inner", ["day"]),))
    with pytest.raises(NewerFormat):
        templates.unpack(sample.replace(b'"version": 1', b'"version": 2'))
