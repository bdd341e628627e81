"""Converts the Python values and pending results in a workflow's body to a manifest's JSON."""

import json
import os
import reprlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import MethodType
from typing import TYPE_CHECKING, Any

from towline.authoring import sequences
from towline.authoring.commands import Program
from towline.authoring.handles import Output, Secret
from towline.authoring.pending import Condition, Pending
from towline.authoring.sent_files import leaves
from towline.authoring.sequences import Combination
from towline.authoring.tasks import Task
from towline.data import encoded
from towline.errors import InvalidWorkflow
from towline.manifest import inputs
from towline.manifest.literals import encode, keys_survive, literal_of
from towline.manifest.submission import Json
from towline.protocol import limits, references, urls

if TYPE_CHECKING:
    from towline.authoring.builder import Builder


@dataclass(frozen=True)
class Item:
    """Stands for the item, or an element of it, among the arguments of a mapped task."""

    path: tuple[int, ...] = ()


class Converter:
    """Files and large values join the uploads of the builder's submission."""

    def __init__(self, builder: "Builder") -> None:
        self._builder = builder

    def value(self, value: Any, *, split: bool = False) -> Any:
        """An argument or a result, with references in place of pending results."""
        builder = self._builder
        if isinstance(value, Item):
            return {"$item": "value"} | ({"path": list(value.path)} if value.path else {})
        if isinstance(value, Pending):
            return self.reference(value)
        if isinstance(value, Secret):
            return {"$secret": {"name": value.name, "key": value.key}}
        if isinstance(value, Combination):
            value = list(value)
        _refuse_misuse(value)
        if next(pending_in(value), None) is None:
            if not builder.files.are_in(value):
                return self._literal(value, split)
            if type(value) is not list:  # a list stays one, since each of its items has a cache key
                return {"$value": builder.files.encode(value, builder.submission, self._encode)}
        if type(value) is list:
            return [self.value(item) for item in value]
        if type(value) is dict and keys_survive(value) and not any(key.startswith("$") for key in value):
            return {key: self.value(item) for key, item in value.items()}
        if builder.files.are_in(value):
            raise InvalidWorkflow(
                f"a path from towline.files cannot share this {type(value).__name__} with a task's result; "
                "pass it alone, in a list, or in a dict with sorted keys"
            )
        parts = [list(pair) for pair in value.items()] if type(value) is dict else list(value)
        return self.reference(builder.assemble(type(value), parts))

    def _literal(self, value: Any, split: bool) -> Any:
        literal = literal_of(value, self._builder.submission, split=split)
        if isinstance(literal, dict) and "$value" in literal:
            self._builder.code.note_value(value, literal["$value"])
        return literal

    def _encode(self, value: Any) -> str:
        text = encode(value, self._builder.submission)
        self._builder.code.note_value(value, text)
        return text

    def condition(self, name: str, when: Any) -> Any:
        if isinstance(when, bool):
            return when
        if not isinstance(when, Pending):
            raise InvalidWorkflow(f"task {name!r}: when takes a bool or a task's result, not {when!r}")
        if not isinstance(when, Condition):
            return self.reference(when)
        if when._operator == "not":
            return {"not": self.condition(name, when._operands[0])}
        convert = self.condition if when._operator in ("all", "any") else self._operand
        return {when._operator: [convert(name, each) for each in when._operands]}

    def _operand(self, name: str, value: Any) -> Any:
        """The operator compares the values, and it reads neither pickles nor the store."""
        template = self.value(value)
        for reference in references.find(template):
            found = encoded.markers(json.loads(reference.target)) if reference.kind == "$value" else ()
            if any(marker != encoded.LITERAL for marker, _ in found):
                raise InvalidWorkflow(
                    f"task {name!r}: when compares only small JSON values, not {reprlib.repr(value)}; "
                    "decide in a task"
                )
        return template

    def input(self, source: Any) -> Any:
        if isinstance(source, Output) and isinstance(source.result, Pending):
            return {"$from": self.reference(source.result)["$from"], "file": source.name}
        if isinstance(source, Pending):
            return {"$concat": [self.reference(source)]}  # a bare `$from` looks like a forgotten `file`
        if isinstance(source, str) and (source.startswith("store:") or "://" in source):
            return source
        if isinstance(source, str | os.PathLike):
            return self._builder.submission.upload(Path(source))
        raise InvalidWorkflow(
            f"an input is a path on this machine, a URL or towline.output(result, NAME), not {source!r}"
        )

    def target(self, target: Any) -> Any:
        if isinstance(target, os.PathLike):
            target = urls.FILE + os.fspath(target)
        return self.reference(target) if isinstance(target, Pending) else inputs.anchored(target, Path())

    def items(self, items: Iterable[Any]) -> Any:
        if isinstance(items, Combination):
            return {items.kind: [self.value(each, split=True) for each in items.lists]}
        if isinstance(items, Pending):
            whole = self.reference(items)
            mapped = not items._path and "forEach" in self._builder.tasks[items._task]
            return {"$each": items._task} if mapped else whole
        if isinstance(items, str | bytes):
            raise TypeError("map() takes a list of items, not one string; put it in a list")
        if isinstance(items, range) and (items.start, items.step) == (0, 1):
            return {"range": len(items)}
        listed = []
        for item in items:
            listed.append(item)
            if len(listed) > limits.ITEMS:
                raise InvalidWorkflow(f"map() takes at most {limits.ITEMS:,} items, which is the limit")
        if self._builder.files.are_in(listed) and _are_rows(listed):  # a zip makes tuples without a pickle
            return self.items(sequences.of_rows(listed))
        return self.value(listed, split=True)

    def reference(self, result: Pending) -> Json:
        if isinstance(result, Condition):
            result._refuse()
        if result._builder is not self._builder:
            raise InvalidWorkflow(f"{result!r} belongs to another run; call its task in this workflow")
        return {"$from": result._task} | ({"path": list(result._path)} if result._path else {})


def pending_in(value: Any) -> Iterator[Pending]:
    return (each for each in leaves(value) if isinstance(each, Pending))


def _are_rows(items: list[Any]) -> bool:
    return all(type(each) is tuple and len(each) == len(items[0]) for each in items)


def _refuse_misuse(value: Any) -> None:
    if isinstance(value, Output):
        raise InvalidWorkflow(
            "a file is no argument; write task.with_options(inputs={PATH: towline.output(...)})"
        )
    if isinstance(value, Task) and isinstance(value.fn, Program):
        raise InvalidWorkflow(f"the command {value.fields['name']!r} was not called; add () to run it")
    if isinstance(value, MethodType) and isinstance(value.__self__, Pending):
        raise InvalidWorkflow(
            f"{value.__self__!r}.after is the method that orders tasks, and not a field; "
            "pass the whole result, and take the field in the task"
        )
