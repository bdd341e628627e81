"""Dispatches, tasks and setup steps as a worker needs to hear of them."""

import base64
import json
from typing import Any

from towline import encoded, references, wire
from towline.graph import Graph
from towline.resources.task import Invocation, SetupStep
from towline_operator.core.events import DispatchRef
from towline_operator.core.state import Node, Pool


def _templates(trees: dict[str, Any]) -> dict[str, str]:
    return {name: json.dumps(tree) for name, tree in trees.items()}


def _invocation(invocation: Invocation) -> wire.Invocation:
    command = json.dumps(invocation.command) if invocation.command else None
    return wire.Invocation(
        invocation.call, json.dumps(invocation.args), _templates(invocation.kwargs), command
    )


def _steps(steps: list[SetupStep]) -> list[wire.Step]:
    return [wire.Step(_invocation(step), step.per) for step in steps]


def fingerprint(*parts: Any) -> str:
    return encoded.digest_of(json.dumps(parts, sort_keys=True).encode())[:16]


def of_dispatch(ref: DispatchRef, graph: Graph) -> wire.DefineDispatch:
    spec, bundle = graph.spec, graph.spec.bundle
    setup = [step.to_json() for step in spec.setup]
    code = wire.Code(
        # Setup steps change a process, so that it can serve no other Dispatch.
        id=fingerprint(spec.source, bundle and bundle.digest, spec.functions, setup and ref.uid),
        source=spec.source,
        bundle=bundle.digest if bundle else None,
        bundle_data=base64.b64decode(bundle.data) if bundle and bundle.data else None,
        functions=spec.functions,
    )
    return wire.DefineDispatch(
        ref.uid, ref.name, ref.namespace, code, _templates(spec.parameters), _steps(spec.setup)
    )


def of_pool_setup(pool: Pool, host_steps: bool) -> wire.Prepare:
    code = wire.Code(fingerprint(pool.spec.source), pool.spec.source)
    return wire.Prepare(None, host_steps, code, _steps(pool.spec.setup))


def _inputs(node: Node) -> dict[str, str]:
    parents = (node.run.nodes[parent] for parent in node.vertex.inputs)
    return {each.task.name: (each.outcome and each.outcome.result) or encoded.NULL for each in parents}


def of_task(node: Node) -> wire.DefineTask:
    task, whole = node.task, not node.task.has_items
    isolation = task.isolation or ("process" if task.resources.gpu else "shared")
    return wire.DefineTask(
        dispatch=node.run.ref.uid,
        node=node.id,
        name=task.name,
        invocation=_invocation(task),
        parse=task.parse,
        env=_templates(task.env),
        inputs=_inputs(node),
        items=node.items.source if node.items else None,
        executor=task.executor.use if task.executor else None,
        executor_options=json.dumps(task.executor.options if task.executor else {}),
        timeout=task.timeout,
        fresh_process=isolation == "process",
        gpus=task.resources.gpu,
        parts=list(node.vertex.parts) if whole else [],
        splits=list(node.vertex.splits) if whole else [],
    )


def stored_inputs(node: Node) -> dict[str, int]:
    """The objects that each of a node's jobs must fetch, as far as the operator can see."""
    task, values = node.task, list(_inputs(node).values())
    found = references.find([task.args, list(task.kwargs.values())], depth=-1)
    values += [reference.target for reference in found if reference.kind == "$value"]
    return {digest: size for value in values for digest, size in encoded.stored_objects(value).items()}
