"""What the operator works out from results. It reads only plain data, and never the store."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from towline.data import encoded
from towline.graph.evaluation import Evaluator, part_of
from towline.protocol import combinations, conditions, limits, references
from towline.protocol.references import BadReference, Path, Reference
from towline.resources.node import Error, NodePhase, Record
from towline_operator.core.model.node import Combination, ItemSet, Node
from towline_operator.core.model.open_items import OpenItems
from towline_operator.core.model.run import Run


def value_of(node: Node) -> str:
    """What `$from` gives. A task that did not succeed yields null."""
    return node.progress.address or (node.progress.outcome and node.progress.outcome.result) or encoded.NULL


def _result_of(run: Run, reference: Reference) -> Any:
    assert run.graph
    node = run.nodes[run.graph.ids[reference.target]]
    if node.phase is NodePhase.SKIPPED:
        return None  # any part of a skipped task's result is null
    try:
        return part_of(
            value_of(node), (node.progress.outcome and node.progress.outcome.parts) or None, reference.path
        )
    except BadReference as error:
        raise BadReference(f"in the result of {reference.target!r}, {error}") from None


def _evaluator(run: Run) -> Evaluator:
    assert run.graph
    return Evaluator(run.graph.spec.parameters, partial(_result_of, run))


def _comparable(tree: Any) -> Any:
    """A parsed value as plain data, with NumPy's scalars as the values that they stand for."""
    tree = encoded.scalar_of(tree)
    if marker := encoded.marker_of(tree):
        if marker != encoded.LITERAL:
            raise BadReference(
                "it needs true or false, or small JSON values to compare, and got a pickled or large value; "
                "decide in a task"
            )
        return tree[marker]
    if isinstance(tree, dict):
        return {name: _comparable(child) for name, child in tree.items()}
    return [_comparable(child) for child in tree] if isinstance(tree, list) else tree


def condition_holds(node: Node) -> bool:
    when = node.task.when
    return when is None or conditions.holds(
        when, lambda tree: _comparable(_evaluator(node.run).evaluate(tree))
    )


def text_of(run: Run, template: Any) -> str:
    return str(_evaluator(run).evaluate({"$concat": [template]}))


def skipped_source(node: Node) -> Node | None:
    """The task that a forEach would have walked, if that task was skipped."""
    template, graph = node.task.for_each, node.run.graph
    for each in template[kind] if (kind := combinations.kind_of(template)) else [template]:
        if graph and references.key_of(each) == "$from":
            source = node.run.nodes[graph.ids[each["$from"]]]
            if source.phase is NodePhase.SKIPPED:
                return source
    return node.followed if node.followed and node.followed.progress.items is None else None


def items_of(node: Node) -> ItemSet:
    """The items of a forEach whose parents have succeeded."""
    if node.vertex.is_open:
        return ItemSet(added := OpenItems(), open=added)
    template = node.task.for_each
    if kind := combinations.kind_of(template):
        return _combined_items(node, kind, template[kind])
    tree, count = _evaluator(node.run).sequence(template)
    items = blank_items(node, _checked(count), None if tree is None else encoded.dumps(tree))
    items.may_have_paths = encoded.has_paths(items.source or "")
    return items


def _checked(count: int) -> int:
    if count > limits.ITEMS:
        raise BadReference(f"it has {count:,} items; the limit is {limits.ITEMS:,}")
    return count


def _combined_items(node: Node, kind: str, templates: list[Any]) -> ItemSet:
    """Only the lists are kept, so a product takes no more room than they do."""
    found = [_evaluator(node.run).sequence(each) for each in templates]
    count = _checked(combinations.count(kind, [length for _, length in found]))
    trees = [list(range(min(length, count))) if tree is None else tree for tree, length in found]
    items = blank_items(node, count, encoded.dumps({kind: trees}))
    items.combination = Combination(
        kind,
        [encoded.length_of(tree) or 0 for tree in trees],
        [encoded.dumps(tree) for tree in trees],
        [list(map(encoded.dumps, tree)) if isinstance(tree, list) else [] for tree in trees],
    )
    return items


def blank_items(node: Node, count: int, source: str | None = None) -> ItemSet:
    if node.run.totals.items_total + count > limits.ITEMS_IN_ALL:
        raise BadReference(
            f"with its {count:,} items, the Dispatch is over the limit of {limits.ITEMS_IN_ALL:,}"
        )
    return ItemSet([None] * count, source)


def _spill(text: str, length: int | None, objects: list[bytes]) -> str:
    text, data = encoded.store_if_large(text, length)
    if data:
        objects.append(data)
    return text


def has_parts(node: Node, index: int | None, record: Record) -> bool:
    """Whether an outcome from another graph can give the parts that this one needs."""
    try:
        for path in node.vertex.parts if index is None else item_paths(node, index):
            part_of(record.result or encoded.NULL, record.parts, path)
    except BadReference:
        return False
    return True


def item_paths(node: Node, index: int) -> list[Path]:
    """The parts of one item's result that lie on the paths needed of the whole list."""
    assert node.progress.items
    total = len(node.progress.items.results)
    return [path[1:] for path in node.vertex.parts if path[1:] and path[0] in (index, index - total)]


def gather(node: Node, objects: list[bytes]) -> Record:
    """The outcome of a node whose items have ended within `toleratedFailures`. A failed item yields null."""
    assert node.progress.items
    if node.vertex.is_open:  # its client has had each result, and no list of them is kept
        return Record(phase=NodePhase.SUCCEEDED, result=encoded.NULL)
    results = [result or encoded.NULL for result in node.progress.items.results]
    parts = {}
    for path in node.vertex.parts:
        index = path[0]
        if isinstance(index, int) and -len(results) <= index < len(results):
            try:
                part = part_of(results[index], node.progress.items.parts.get(index % len(results)), path[1:])
            except BadReference:
                continue  # whoever needs that part reports it
            parts[references.path_key(path)] = encoded.dumps(part)
    files = {
        name: _join(
            [node.progress.items.files.get(index, {}).get(name) for index in range(len(results))], objects
        )
        for name in node.task.outputs
    }
    if problem := why_too_large(parts, files):
        return Record(
            phase=NodePhase.FAILED, error=Error(reason="BadResult", message=problem, task=node.task.name)
        )
    return Record(
        phase=NodePhase.SUCCEEDED, result=_join(results, objects), parts=parts or None, files=files or None
    )


def _join(values: Sequence[str | None], objects: list[bytes]) -> str:
    return _spill(f"[{','.join(value or encoded.NULL for value in values)}]", len(values), objects)


def result_of(run: Run, objects: list[bytes]) -> str:
    """A large result is added to `objects`, for the caller to store."""
    assert run.graph
    tree = _evaluator(run).evaluate(run.graph.result)
    return _spill(encoded.dumps(tree), encoded.length_of(tree), objects)


def is_well_formed(value: str) -> bool:
    """Whether text from a worker is safe to record, and to read again."""
    if value.isdecimal() and value.isascii() and len(value) < 20 and value[0] != "0":
        return True
    try:
        encoded.check(value)
    except ValueError:
        return False
    return True


def why_too_large(parts: dict[str, str] | None, files: dict[str, str] | None) -> str | None:
    """Why a Node could not be written with these."""
    if (parts or files) and limits.stored_size([parts, files]) > limits.PARTS_BYTES:
        return (
            "its outputs, and the parts of its result that when, forEach and spec.result pick, "
            f"take over the limit of {limits.PARTS_BYTES >> 10} KiB in its Node; pick them in a task"
        )
    return None
