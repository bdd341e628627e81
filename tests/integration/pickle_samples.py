"""Records pickles that name Towline's modules. Run it under a release, whose `values` module is the argument.

python tests/integration/pickle_samples.py towline.data.values >tests/integration/formats/vN/pickles.json
"""

import importlib
import json
import sys
import tempfile
from pathlib import Path
from types import ModuleType

import towline
from towline import executors, sources

SOURCE = "import dataclasses\n@dataclasses.dataclass\nclass Point:\n    x: int\n"


def instance_of_a_source_class():
    module = ModuleType("__source__")
    sources.register(module, "0" * 64)
    exec(SOURCE, vars(module))
    return module.Point(3)


def samples():
    return {
        "an instance of a class of spec.source": instance_of_a_source_class(),
        "a task": towline.task(retries=2)(lambda value: value + 1),
        "a workflow": towline.workflow(lambda: 7),
        "a command": towline.command("echo", "hello", parse="lines"),
        "the decorators": (towline.task, towline.workflow, towline.command),
        "the context": (towline.task_metadata, towline.counter),
        "an error": towline.InvalidWorkflow("it has no tasks"),
        "the executors": (towline.Executor, executors.Command, executors.TaskCancelled),
    }


if __name__ == "__main__":
    encode = importlib.import_module(sys.argv[1]).encode
    with tempfile.TemporaryDirectory() as folder:
        found = {name: encode(value, Path(folder)) for name, value in samples().items()}
        objects = {
            digest: path.read_bytes().hex()
            for each in found.values()
            for digest, path in each.objects.items()
        }
    print(
        json.dumps(
            {"values": {name: each.text for name, each in found.items()}, "objects": objects}, indent=1
        )
    )
