"""Builds the messages that describe a Dispatch, a task or a pool's setup to a worker."""

import base64
import json
from typing import Any

from msgspec import Raw

from towline.data import encoded
from towline.graph import Graph
from towline.protocol import limits, references, wire
from towline.resources.node import Error
from towline.resources.task import Invocation, SetupStep, Task
from towline_operator.core.inputs import results, webhooks
from towline_operator.core.model.events import DispatchRef
from towline_operator.core.model.node import Node
from towline_operator.core.model.pool import Pool
from towline_operator.core.model.run import Run

_KEPT_BYTES = 512


def _as_json(trees: dict[str, Any]) -> dict[str, str]:
    return {name: json.dumps(tree) for name, tree in trees.items()} if trees else {}


def _invocation(invocation: Invocation) -> wire.Invocation:
    command = json.dumps(invocation.command) if invocation.command else None
    return wire.Invocation(
        invocation.call, json.dumps(invocation.args), _as_json(invocation.keywords()), command
    )


def _steps(steps: list[SetupStep]) -> list[wire.SetupStep]:
    return [wire.SetupStep(_invocation(step), step.per) for step in steps]


def fingerprint(*parts: Any) -> str:
    return encoded.digest_of(json.dumps(parts, sort_keys=True).encode())[:16]


def of_dispatch(ref: DispatchRef, graph: Graph) -> wire.DefineDispatch:
    spec, bundle = graph.spec, graph.spec.bundle
    setup = [step.to_json() for step in spec.setup]
    # Setup steps and modules that are added later change a process, so the UID keeps other Dispatches out.
    own = ref.uid if setup or spec.open is not None else []
    code = wire.Code(
        id=fingerprint(spec.source, bundle and bundle.digest, spec.functions, own),
        source=spec.source,
        bundle=bundle.digest if bundle else None,
        bundle_data=base64.b64decode(bundle.data) if bundle and bundle.data else None,
        functions=spec.functions,
    )
    return wire.DefineDispatch(
        ref.uid,
        ref.name,
        ref.namespace,
        code,
        _as_json(spec.parameters),
        ref.root,
        _steps(spec.setup),
        scheduled_time=spec.scheduled_time,
    )


def of_pool_setup(pool: Pool, host_steps: bool) -> wire.Prepare:
    code = wire.Code(fingerprint(pool.spec.source), pool.spec.source)
    return wire.Prepare(None, host_steps, code, _steps(pool.spec.setup), pool.spec.requirements)


def values_for(node: Node) -> dict[str, str]:
    parents = (node.run.nodes[parent] for parent in node.vertex.inputs)
    return {parent.task.name: results.value_of(parent) for parent in parents}


def files_for(node: Node) -> dict[str, str]:
    """The files that all of a node's jobs get."""
    files = {}
    for path, (parent, name) in node.vertex.files.items():
        if parent is None:
            files[path] = name
        elif parent != node.vertex.each:
            outcome = node.run.nodes[parent].progress.outcome
            files[path] = ((outcome and outcome.files) or {}).get(name, encoded.NULL)
    return files


def add_item(node: Node, index: int, message: wire.Assign) -> None:
    """With `$each`, an item gets the result and the files of the item that it follows."""
    if node.progress.items and (added := node.progress.items.open) is not None:
        message.item = added.unfinished[index].value
        return
    assert node.followed and node.followed.progress.items
    items = node.followed.progress.items
    message.item = items.results[index]
    for path, (parent, name) in node.vertex.files.items():
        if parent == node.vertex.each:
            message.files[path] = items.files.get(index, {}).get(name, encoded.NULL)


def _service(task: Task) -> wire.Service | None:
    if task.service is None:
        return None
    readiness = task.service.readiness
    return wire.Service(readiness.timeout, task.service.port, readiness.http_path, readiness.command)


def _failures(run: Run) -> str:
    """The JSON of `task_metadata["failures"]`: failed tasks, then the run's own error or cancellation."""
    errors = list(run.totals.errors)
    if run.status.error and not run.status.error.task:
        errors.append(run.status.error)
    if run.control.cancel:
        errors.append(Error(reason="Cancelled", message="the Dispatch was cancelled"))
    fields = ("task", "index", "reason", "message")
    return json.dumps(
        [{name: getattr(error, name) for name in fields} for error in errors[: limits.FAILURES_SHOWN]]
    )


def of_task(node: Node) -> wire.DefineTask:
    task, whole = node.task, not node.task.has_items
    isolation = task.isolation or ("process" if task.resources.gpu else "shared")
    return wire.DefineTask(
        dispatch=node.run.ref.uid,
        node=node.id,
        name=task.name,
        invocation=_invocation(task),
        parse=task.parse,
        env=_as_json(task.env),
        inputs=values_for(node),
        items=node.progress.items.source if node.progress.items else None,
        executor=task.executor.use if task.executor else None,
        executor_options=json.dumps(task.executor.options) if task.executor else "{}",
        timeout=task.timeout,
        fresh_process=isolation == "process",
        gpus=task.resources.gpu,
        files=files_for(node),
        outputs=task.outputs,
        stdout=task.stdout,
        urls=_as_json(node.vertex.urls),
        local_files=node.vertex.local_files or {},
        publish=_as_json(task.publish),
        webhook=webhooks.of_notification(node),
        keep_workdir=task.keep_workdir == "onFailure",
        service=_service(task),
        failures=None if task.run_if == "succeeded" else _failures(node.run),
        parts=list(node.vertex.parts) if whole else [],
        splits=list(node.vertex.splits) if whole else [],
        picks=sorted(node.vertex.picks, key=repr) if whole and node.vertex.picks else [],
        by_item=whole and node.vertex.by_item,
        watch_index=task.cache and task.for_each is not None,
    )


def find_stored_inputs(node: Node, values: list[str]) -> None:
    """Note the objects that each of a node's jobs must fetch, as far as the operator can see."""
    task = node.task
    nested = [each for each in (*task.args, *task.kwargs.values()) if isinstance(each, (dict, list))]
    found = references.find(nested) if nested else ()
    values = values + [reference.target for reference in found if reference.kind == "$value"]
    sizes = {digest: size for value in values for digest, size in encoded.stored_objects(value).items()}
    node.inputs.objects = sizes or None


def measure(node: Node) -> int:
    """The bytes of a released task's definition. A small one is kept, so that it is built only once."""
    data = wire.encode(of_task(node))
    if len(data) <= _KEPT_BYTES and node.task.run_if == "succeeded" and not node.task.has_items:
        node.inputs.encoded = Raw(data)
    return len(data) + (len(wire.encode(node.vertex.parts)) if node.vertex.parts else 0)


def for_one_job(node: Node) -> wire.DefineTask | Raw:
    kept, node.inputs.encoded = node.inputs.encoded, None
    return of_task(node) if kept is None else kept


def shared_by_items(node: Node) -> wire.DefineTask:
    """The definition of a task with items, which is built once for all of its workers."""
    node.inputs.definition = node.inputs.definition or of_task(node)
    return node.inputs.definition


def invalidate(node: Node) -> None:
    node.inputs.definition = node.inputs.encoded = None


def free_memory(node: Node) -> None:
    invalidate(node)
    node.inputs.objects, node.inputs.key_parts = None, ()
