"""Keys: digests of all that decides an outcome, by which `retryOf` knows it again.

For a spec and values that an earlier release wrote, each key must stay what that release made of them. So
whatever joins a key does so only when it is set, and only a later release sets it.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from towline.data import encoded
from towline.graph import Graph
from towline.protocol import combinations
from towline.resources.task import Invocation
from towline_operator.core.model.commands import ValuePart, digest
from towline_operator.core.model.node import Combination, ItemSet, Node
from towline_operator.core.model.run import Run
from towline_operator.core.model.state import State

Respell = Callable[[str], str]

OF_CHILD = "child"  # `Record.versions` of a task whose child Dispatch used URLs, which nobody can check
OF_APPROVAL = "approval"  # and of one whose child had an approval, which must be asked for again


def code_of(graph: Graph, invocation: Invocation) -> Any:
    call, spec = invocation.call, graph.spec
    if call is None:
        return None
    if call in spec.functions or ":" in call:
        return spec.functions.get(call), spec.bundle and spec.bundle.digest
    return graph.source.version(call), spec.bundle and spec.bundle.digest


def _lineage(node: Node) -> str | None:
    return (
        node.progress.outcome.key
        if node.progress.outcome and not node.task.service
        else node.inputs.retry_key
    )


def services_above(state: State, run: Run) -> Iterator[Node]:
    """Those of the Dispatches above a child, whose addresses may have been handed down as plain text."""
    while run.parent and (above := state.runs.get(run.parent.uid)):
        yield from (run := above).totals.services


def without_addresses(state: State, run: Run, text: str) -> str:
    """Replace each service's address, which differs in every run, with the service's key."""
    for service in services_above(state, run):
        if service.progress.address and service.inputs.retry_key:
            text = re.sub(
                f"{re.escape(json.loads(service.progress.address))}(?![0-9])", service.inputs.retry_key, text
            )
    return text


def _respelt(tree: Any, respell: Respell) -> Any:
    """Encoded values stand as text among the parts of a key."""
    if isinstance(tree, dict):
        return {name: _respelt(child, respell) for name, child in tree.items()}
    if isinstance(tree, list):
        return [_respelt(child, respell) for child in tree]
    return respell(tree) if isinstance(tree, str) else tree


def followed_by(node: Node) -> list[Node]:
    """The parents that pass it no value."""
    vertex = node.vertex
    used = {*vertex.inputs, vertex.each, *(source.parent for source in vertex.files.values())}
    return [node.run.nodes[parent] for parent in vertex.parents if parent not in used]


def describe(state: State, node: Node, inputs: dict[str, str], files: dict[str, str]) -> str:
    """A task's code and inputs, as text."""
    task, vertex, graph = node.task, node.vertex, node.run.graph
    assert graph
    parts = [
        [task.version or code_of(graph, task), task.call, task.args, task.kwargs, task.command, task.env],
        [task.parse, task.stdout, task.outputs, task.executor and task.executor.to_json()],
        [task.run_on, task.gang and task.gang.size],
        [[step.to_json(), task.version or code_of(graph, step)] for step in graph.spec.setup],
        [graph.spec.parameters[name] for name in (*vertex.parameters, *graph.setup_parameters)],
        inputs
        | {
            service.task.name: service.inputs.retry_key
            for service in node.progress.services
            if service.id in vertex.inputs
        },
        files,
        *filter(None, (task.image, task.keyword_order)),
    ]
    if vertex.urls:
        parts.append({"urls": vertex.urls})
    if task.sleep is not None:
        parts.append({"sleep": task.sleep})
    if task.approval:
        parts.append({"approval": task.approval.to_json()})
    return without_addresses(state, node.run, json.dumps(parts, sort_keys=True))


def of_description(text: str, respell: Respell = encoded.canonical) -> str:
    return digest(json.dumps(_respelt(json.loads(text), respell)) if encoded.KEY in text else text)


def of_node(node: Node, description: str) -> str:
    """A node's key.

    It includes parents that pass no value, since they may have left their work on a volume.
    """
    own, followed = of_description(description), [_lineage(parent) for parent in followed_by(node)]
    return digest(own, sorted(map(str, followed))) if followed else own


def of_group(group: Node) -> str:
    return digest(sorted(str(_lineage(group.run.nodes[member])) for member in group.vertex.parents))


def inline_items(items: ItemSet) -> list[str]:
    """The elements of the sequence that a forEach walks, unless that is a pickle or in the store."""
    if items.values is None:
        tree = json.loads(items.source or "[]")
        items.values = [encoded.dumps(each) for each in tree] if isinstance(tree, list) else []
    return items.values


def elements(combination: Combination, index: int) -> list[ValuePart]:
    """What an item of a `zip` or a `product` takes from each list."""
    places = combinations.positions(combination.kind, combination.lengths, index)
    return [
        ValuePart(values[place]) if values else ValuePart(source, (place,))
        for source, values, place in zip(combination.sources, combination.values, places, strict=True)
    ]


def _item(node: Node, index: int) -> str | None:
    """The encoded item, or else the whole sequence. None if the item is just its index."""
    items, followed = node.progress.items, node.followed
    assert items
    if items.open is not None:  # no retry reuses it, so only the cache needs to know its Paths
        item = items.open.unfinished.get(index) if node.task.cache else None
        return item.value if item else None
    if followed and followed.progress.items:
        return followed.progress.items.results[index]
    if items.combination:
        return "".join(f"({value},{path})" for value, path in elements(items.combination, index))
    return values[index] if items.source and (values := inline_items(items)) else items.source


def takes_paths(node: Node, index: int | None) -> bool:
    """Whether a job's outcome may depend on the files at a `Path` among its values."""
    if (
        node.inputs.takes_paths
        or index is None
        or not (node.progress.items and node.progress.items.may_have_paths)
    ):
        return node.inputs.takes_paths
    return encoded.has_paths(_item(node, index) or "")


def positioned(node: Node, index: int | None, key: str, respell: Respell = encoded.canonical) -> str:
    if index is None:
        return key
    item: Any = (text := _item(node, index)) and respell(text)
    if node.followed and node.followed.progress.items:
        item = item, node.followed.progress.items.files.get(index)
    return hashlib.sha256(f"{key}/{index}/{item}".encode()).hexdigest()[:32]


def of_job(
    node: Node, index: int | None, fingerprint: str | None = None, versions: str | None = None
) -> str | None:
    """A job that takes a `Path` has a key of this run alone, unless the `fingerprint` of its files is known.

    So has one with URL inputs, unless their `versions` are.
    """
    if node.inputs.retry_key is None or node.vertex.is_open:
        return None
    key = positioned(node, index, node.inputs.retry_key)
    if node.vertex.urls:
        key = digest(key, versions or node.run.ref.uid)
    return digest(key, fingerprint or node.run.ref.uid) if takes_paths(node, index) else key


def of_all_items(node: Node) -> str:
    items, followed = node.progress.items, node.followed
    assert items
    source = items.source and encoded.canonical(items.source)
    key = digest(node.inputs.retry_key, len(items.results), source, followed and _lineage(followed))
    return digest(key, items.key_sum) if items.key_sum else key


def restore(node: Node, key: str | None) -> None:
    node.inputs.retry_key = key
