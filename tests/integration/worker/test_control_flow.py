"""What the worker does for chains of items, clean-up tasks and child workflows."""

import io
import json
import zipfile

import pytest
from tests.integration.worker.scripted import DISPATCH, invocation

from towline.data import encoded
from towline.protocol import names, wire
from towline.store import layout

SOURCE = """
    import hashlib, pathlib

    def about(key, task_metadata):
        return task_metadata[key]

    def manifest(spec):
        pathlib.Path("note").write_text("kept")
        return {"apiVersion": "towline.dev/v1alpha1", "kind": "Dispatch", "spec": eval(spec)}

    class Workflow:
        def __towline_dispatch__(self, directory):
            (directory / "bundle.zip").write_bytes(b"code")
            return {"tasks": []}, {hashlib.sha256(b"code").hexdigest(): directory / "bundle.zip"}
"""


@pytest.fixture
async def defined(linked):
    await linked.define(SOURCE, root="root-uid")
    return linked


async def test_an_item_may_come_with_its_assignment(defined):
    item = defined.store({"a": "x" * 10_000})
    args = [{"$item": "index"}, {"$item": "value", "path": ["a", 0]}]
    assert await defined.run("builtins:list", args, assign={"index": 4, "item": item}) == [4, "x"]
    assert (
        await defined.run("builtins:repr", {"$item": "value"}, assign={"index": 4, "item": "null"}) == "None"
    )


async def test_a_task_that_is_defined_again_changes_only_for_later_assignments(defined, gate):
    def define(address):
        return wire.DefineTask(
            DISPATCH, 1, "t", invocation("builtins:str", {"$from": "s"}), inputs={"s": address}
        )

    def assign(index):
        return wire.Assign(f"item-{index}", DISPATCH, 1, 1, index)

    await defined.assign(command=gate.command)
    await defined.send(define('"old"'), assign(0), define('"new"'), assign(1), assign(2))
    await defined.settle()
    gate.open()
    assert [await defined.result(f"item-{index}") for index in range(3)] == ["old", "new", "new"]


async def test_a_task_sees_what_has_failed(defined):
    failures = [{"task": "a", "index": None, "reason": "Exception", "message": "it's é"}]
    command = {"command": ["printenv", "TOWLINE_FAILURES"], "parse": "json"}
    assert await defined.run("about", "failures", failures=json.dumps(failures)) == failures
    assert await defined.run(**command, failures=json.dumps(failures)) == failures
    assert await defined.run("about", "failures") == await defined.run(**command) == []
    many = await defined.run(**command, failures=json.dumps([failures[0] | {"message": "語" * 1024}] * 50))
    assert [each["message"][:100] for each in many] == ["語" * 100] * 50


async def test_a_task_of_a_child_dispatch_is_in_the_trace_of_the_root(defined):
    assert (await defined.run("about", "traceparent")).split("-")[1] == names.trace_id("root-uid")


@pytest.mark.parametrize("size", [1, 10_000])
async def test_a_returned_manifest_is_a_child_in_place_of_a_result(defined, size):
    spec = {"source": "#" * size, "parameters": {"p": {"$literal": 1}}}
    assignment = await defined.assign("manifest", repr(spec), outputs={"note": "note"}, parts=[("spec",)])
    outcome = await defined.outcome(assignment)
    stored = [
        defined.objects[DISPATCH, layout.object_name(each)] for each in encoded.stored_objects(outcome.child)
    ]
    assert json.loads(stored[0] if size > 1 else outcome.child) == spec
    assert (outcome.result, outcome.parts, list(outcome.files)) == (None, {}, ["note"])


async def test_a_command_may_print_a_child(defined):
    manifest = {"apiVersion": names.API_VERSION, "kind": "Dispatch", "spec": {"tasks": []}}
    outcome = await defined.outcome(await defined.assign(command=["echo", manifest], parse="json"))
    assert (outcome.child, outcome.result) == ('{"tasks":[]}', None)
    other = manifest | {"kind": "Pod"}
    assert await defined.run(command=["echo", other], parse="json") == other


async def test_the_objects_of_a_returned_workflow_are_stored_first(defined):
    outcome = await defined.outcome(await defined.assign("Workflow"))
    assert outcome.child == '{"tasks":[]}'
    assert defined.objects[DISPATCH, layout.object_name(encoded.digest_of(b"code"))] == b"code"


@pytest.mark.parametrize(("spec", "words"), [("None", "has no spec"), ("{'a': {1}}", "not plain JSON")])
async def test_a_malformed_child_is_a_bad_result(defined, spec, words):
    failure = await defined.failure("manifest", spec)
    assert failure.reason == "BadResult"
    assert words in failure.message


async def test_a_traceback_names_files_as_the_bundle_does(linked):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as bundle:
        bundle.writestr("lab/model.py", "def fit():\n    return 1 / 0\n")
    await linked.define(bundle_data=data.getvalue())
    failure = await linked.failure("lab.model:fit")
    assert 'File "lab/model.py", line 2, in fit\n    return 1 / 0' in failure.traceback
