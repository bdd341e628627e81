"""The modules that stored pickles, entry points and pod commands name stay where they are."""

import importlib.util
import json
import sys
from pathlib import Path

import pytest

import towline
from towline import executors
from towline.data import values

SAMPLES = json.loads((Path(__file__).parent / "formats/v1/pickles.json").read_text())
CHECKS = {
    "an instance of a class of spec.source": lambda point: (type(point).__name__, point.x) == ("Point", 3),
    "a task": lambda task: isinstance(task, towline.Task) and task(1) == 2,
    "a workflow": lambda workflow: isinstance(workflow, towline.Workflow) and workflow() == 7,
    "a command": lambda command: command() == ["hello"],
    "the decorators": lambda found: found == (towline.task, towline.workflow, towline.command),
    "the context": lambda found: found == (towline.task_metadata, towline.counter),
    "an error": lambda error: (type(error), str(error)) == (towline.InvalidWorkflow, "it has no tasks"),
    "the executors": lambda found: found == (towline.Executor, executors.Command, executors.TaskCancelled),
}


@pytest.mark.parametrize("name", SAMPLES["values"])
def test_a_pickle_of_the_release_gives_its_value(name, tmp_path):
    text = SAMPLES["values"][name]
    if "cpython-3.11" in text and sys.version_info[:2] != (3, 11):
        pytest.skip("it holds bytecode of Python 3.11")
    for digest, data in SAMPLES["objects"].items():
        (tmp_path / digest).write_bytes(bytes.fromhex(data))
    assert CHECKS[name](values.decode(text, lambda digest, *_: tmp_path / digest))


@pytest.mark.parametrize(
    "module",
    [
        "towline.cli",
        "towline.doctor.trial",
        "towline_worker.__main__",
        "towline_worker.assembly",
        "towline_worker.runner.__main__",
        "towline_operator.kube.__main__",
        "towline_operator.kube.uninstall",
        "towline_operator.local.__main__",
    ],
)
def test_a_module_that_a_command_names_exists(module):
    assert importlib.util.find_spec(module)
