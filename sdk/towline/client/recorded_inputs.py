"""Works out from a run's records what its tasks and items were given."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from towline.client import item_records, previews
from towline.data import encoded
from towline.errors import TowlineError
from towline.graph import Graph, Vertex, evaluation
from towline.protocol import combinations, limits
from towline.protocol.references import BadReference, Reference
from towline.resources.node import Error, NodePhase, NodeStatus, Record

if TYPE_CHECKING:
    from towline.client.run import Run
    from towline.client.tasks import TaskState

_OPENED_BYTES = 32 * limits.MIB  # of a stored list, to show one of its items


class RecordedInputs:
    """Values stay encoded. `fetch` is that of `Run.fetching`, and `known` spares reading the tasks again."""

    def __init__(
        self,
        run: "Run[Any]",
        fetch: Callable[[str], Path],
        known: "tuple[Graph, dict[str, TaskState]] | None" = None,
    ) -> None:
        self._run, self._fetch = run, fetch
        if known:
            self._known = known
        # So that the items of one task share the work:
        self.sequence = cache(self._sequence)
        self._records = cache(lambda parent: self._read_records(self.parent_status(parent)))
        self._stored = cache(lambda digest: json.loads(fetch(digest).read_bytes()))

    @cached_property
    def _known(self) -> "tuple[Graph, dict[str, TaskState]]":
        graph, states = self._run.graph_and_states()
        return graph, {each.name: each for each in states}

    @property
    def graph(self) -> Graph:
        return self._known[0]

    def vertex(self, task: str) -> Vertex:
        return self.graph.vertex(self.graph.ids[task])

    def status(self, task: str) -> NodeStatus:
        return self._known[1][task].status

    def parent_status(self, parent: int) -> NodeStatus:
        return self.status(self.graph.vertex(parent).task.name)

    def followed(self, vertex: Vertex, index: int) -> Record | None:
        """With `$each`, the record of the item that this one follows."""
        assert vertex.each is not None
        return self._records(vertex.each).get(index)

    def _read_records(self, status: NodeStatus) -> dict[int | None, Record]:
        return dict(item_records.records(status, self._fetch, item_records.warn))

    def _sequence(self, vertex: Vertex) -> Any:
        """The parsed value that a forEach walks, as in `DefineTask.items`. None for a range."""
        evaluator = evaluation.Evaluator(self.graph.spec.parameters, self._result_of)
        template = vertex.task.for_each
        if not (kind := combinations.kind_of(template)):
            return evaluator.sequence(template)[0]
        found = [evaluator.sequence(each) for each in template[kind]]
        count = combinations.count(kind, [length for _, length in found])
        return {kind: [list(range(min(length, count))) if tree is None else tree for tree, length in found]}

    def _result_of(self, reference: Reference) -> Any:
        status = self.status(reference.target)
        if status.phase is NodePhase.SKIPPED:
            return None
        return evaluation.part_of(status.result or encoded.NULL, status.parts, reference.path)

    def describe_item(self, task: str, index: int) -> str | None:
        """An item's value on one line, with nothing unpickled. None if it has none, or that is not known."""
        with suppress(TowlineError, BadReference, LookupError, ValueError):
            vertex = self.vertex(task)
            if vertex.each is not None:
                result = (record := self.followed(vertex, index)) and record.result
                return previews.as_literal(previews.of_value(result)) if result else None
            if vertex.task.for_each is None or vertex.is_open or (tree := self.sequence(vertex)) is None:
                return None
            if not (kind := combinations.kind_of(tree)):
                return previews.as_literal(self._element(tree, index))
            places = combinations.positions(
                kind, [encoded.length_of(each) or 0 for each in tree[kind]], index
            )
            return previews.as_literal(tuple(map(self._element, tree[kind], places)))
        return None

    def _element(self, tree: Any, index: int) -> Any:
        body = tree[encoded.STORED] if encoded.marker_of(tree) == encoded.STORED else None
        if body and body["format"] == "json" and body["size"] <= _OPENED_BYTES:
            tree = self._stored(body["digest"])
        element, rest = encoded.descend(tree, (index,))
        if rest:
            raise BadReference("it is inside a pickle or a large object")
        return previews.of_tree(element)

    def complete(self, error: Error | None) -> None:
        """Set `item` of an error that lacks it, as when the item's process was killed."""
        if error and error.task and error.index is not None and error.item is None:
            error.item = self.describe_item(error.task, error.index)


def complete_errors(run: "Run[Any]", *errors: Error | None) -> None:
    with run.fetching() as fetch:
        inputs = RecordedInputs(run, fetch)
        for error in errors:
            inputs.complete(error)
