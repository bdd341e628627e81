"""Fills in references as far as that goes without unpickling and without the store.

The operator does so for `when`, `forEach` and `spec.result`, and a client to find an item's value again.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from towline.data import encoded
from towline.protocol import limits, references
from towline.protocol.references import BadReference, Path, Reference


def _pick(tree: Any, path: Path) -> Any:
    """The part of a parsed value at `path`, unless it lies inside a pickle or the store."""
    for position, step in enumerate(path):
        marker = encoded.marker_of(tree)
        if marker == encoded.LITERAL:
            return encoded.escape(references.pick(tree[marker], path[position:]))
        if marker:
            raise BadReference(f"path {json.dumps(path)} leads to no part that is known without the store")
        tree = references.pick(tree, (step,))
    return tree


def part_of(result: str, parts: dict[str, str] | None, path: Path) -> Any:
    """A part of a recorded result, as a parsed value."""
    if path and parts and (part := parts.get(references.path_key(path))):
        return json.loads(part)
    return _pick(json.loads(result), path)


def _plain(tree: Any) -> Any:
    if encoded.marker_of(tree) == encoded.LITERAL:
        return tree[encoded.LITERAL]
    if next(encoded.markers(tree), None):
        raise BadReference("$concat here takes only small JSON values; join larger ones in a task")
    return tree


def _describe(tree: Any) -> str:
    return "a pickled or large value" if encoded.marker_of(tree) else limits.head(json.dumps(tree), 60)


@dataclass(slots=True)
class Evaluator:
    parameters: Mapping[str, Any]
    result_of: Callable[[Reference], Any]  # the parsed value of a `$from`

    def evaluate(self, tree: Any) -> Any:
        """A template as a parsed value, markers and all."""
        key = references.key_of(tree)
        if key == "$literal":
            return encoded.escape(tree[key])
        if key == "$concat":
            return "".join(references.as_text(_plain(self.evaluate(part))) for part in tree[key])
        if key:
            return self._resolve(references.parse(tree, key))
        if isinstance(tree, dict):
            return {name: self.evaluate(child) for name, child in tree.items()}
        return [self.evaluate(child) for child in tree] if isinstance(tree, list) else tree

    def _resolve(self, reference: Reference) -> Any:
        if reference.kind == "$value":
            return _pick(json.loads(reference.target), reference.path)
        if reference.kind != "$param":
            return self.result_of(reference)
        tree, path = self.parameters[reference.target], reference.path
        while path and not references.key_of(tree):  # a small part of a large parameter costs little
            tree, path = references.pick(tree, path[:1]), path[1:]
        return _pick(self.evaluate(tree), path)

    def sequence(self, template: Any) -> tuple[Any, int]:
        """The parsed value of what a forEach walks, or None for a range, and its length."""
        if isinstance(template, dict) and template.keys() == {"range"}:
            count = encoded.scalar_of(self.evaluate(template["range"]))
            if type(count) is not int or count < 0:
                raise BadReference(f"range needs a whole number, and got {_describe(count)}")
            return None, count
        tree = self.evaluate(template)
        if (length := encoded.length_of(tree)) is None:
            raise BadReference(f"it needs a list, and got {_describe(tree)}")
        return tree, length
