"""The manual's manifests run, and its fragments are parts of valid ones."""

import json

import pytest
import yaml
from tests.integration.docs.pages import blocks
from tests.integration.shell import ROOT, Shell

from towline.manifest import reader
from towline.resources.dispatch import DispatchSpec
from towline.resources.pool import WorkerPoolSpec
from towline.resources.problems import Invalid, validate
from towline.resources.task import Task

BLOCKS = [block for block in blocks("yaml") if block.page != "docs/getting-started.md"]
WHOLE = [block for block in BLOCKS if "\nkind: " in block.text]
VALUES = json.loads((ROOT / "helm/towline/values.schema.json").read_text())


def block_with(page, text):
    (found,) = (block for block in BLOCKS if block.page == f"docs/{page}.md" and text in block.text)
    return found.text


@pytest.mark.parametrize("block", WHOLE, ids=str)
def test_a_manifest_passes_a_strict_lint(block, tmp_path):
    (tmp_path / "block.yaml").write_text(block.text)
    assert reader.read(str(tmp_path / "block.yaml"), syntax="error").findings == []


@pytest.mark.parametrize(
    ("page", "name", "result"), [("workflows", "squares", 14), ("executors", "scratch", 5)]
)
def test_a_manifest_gives_its_result(page, name, result, tmp_path):
    manifest = block_with(page, f"metadata:\n  name: {name}\n")
    assert json.loads(Shell(tmp_path).towline("run", "-", "--workers", 1, input=manifest).stdout) == result


def test_the_tasks_that_pass_files_run(tmp_path):
    shell = Shell(tmp_path)
    shell.write("data/words.txt", "rope\nbarge\n")
    file = shell.manifest("files", tasks=yaml.safe_load(block_with("artifacts", "words.txt")))
    assert shell.towline("run", file, "--workers", 1).stdout == '"barge"\n'


def unknown_values(values, schema):
    if reference := schema.get("$ref"):
        schema = VALUES["definitions"][reference.rpartition("/")[2]]
    for key, value in values.items() if isinstance(values, dict) and "properties" in schema else ():
        yield from unknown_values(value, schema["properties"][key]) if key in schema["properties"] else [key]


def complaint(model, data):
    try:
        validate(model, data)
    except Invalid as invalid:
        return f"as a {model.__name__}: {invalid}"


@pytest.mark.parametrize("block", [block for block in BLOCKS if block not in WHOLE], ids=str)
def test_a_fragment_is_part_of_a_task_a_spec_or_the_charts_values(block):
    data = yaml.safe_load(block.text)
    for part in data if isinstance(data, list) else [data.get("spec", data)]:
        task = {"name": "a"} | ({} if part.keys() & {"command", "approval"} else {"call": "builtins:int"})
        complaints = [
            complaint(Task, task | part),
            complaint(WorkerPoolSpec, part),
            complaint(DispatchSpec, {"open": True} | part),
            list(unknown_values(part, VALUES)),
        ]
        assert not all(complaints)
