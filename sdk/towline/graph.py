"""Compiles a Dispatch's spec into a checked graph. `towline lint` and the operator share it."""

import ast
import base64
import binascii
import graphlib
import gzip
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from towline import encoded, limits, references
from towline.references import BadReference, Path, Reference, suggest
from towline.resources.dispatch import DispatchSpec, Payload
from towline.resources.problems import Invalid, Location, validate
from towline.resources.task import Invocation, Task

_SUGGESTIONS = 20  # each costs a pass over all names


@dataclass(slots=True, eq=False)
class Vertex:
    """A task, with `spec.defaults` applied, and its place in the graph."""

    id: int
    task: Task
    parents: tuple[int, ...] = ()
    children: list[int] = field(default_factory=list)
    inputs: tuple[int, ...] = ()  # the parents whose results its arguments use
    parts: tuple[Path, ...] = ()  # the parts of its result that the operator needs
    splits: tuple[Path, ...] = ()  # the parts of its result that a forEach walks


@dataclass(slots=True)
class Graph:
    spec: DispatchSpec
    vertices: list[Vertex]
    ids: dict[str, int]
    order: list[int]  # parents first
    result: Any


def pack_tasks(tasks: list[dict[str, Any]]) -> bytes:
    return gzip.compress(encoded.dumps(tasks).encode(), compresslevel=6, mtime=0)


def unpack_tasks(packed: Payload, stored: bytes | None = None) -> list[Any]:
    """The tasks in `spec.packedTasks`; `stored` has its bytes if they are not inline."""
    try:
        data = stored if packed.data is None else base64.b64decode(packed.data, validate=True)
        if data is None:
            raise ValueError("it has no data, and its digest is not in spec.uploads")
        text = zlib.decompressobj(wbits=31).decompress(data, limits.UNPACKED_BYTES + 1)
        if len(text) > limits.UNPACKED_BYTES:
            raise ValueError(f"it unpacks to more than the limit of {limits.UNPACKED_BYTES >> 20} MiB")
        tasks = json.loads(text)
        if not isinstance(tasks, list) or not 0 < len(tasks) <= limits.TASKS:
            raise ValueError(f"it must hold a list of 1 to {limits.TASKS:,} tasks, which is the limit")
    except (ValueError, RecursionError, binascii.Error, zlib.error) as error:
        raise Invalid([(("spec", "packedTasks"), f"packedTasks cannot be read: {error}")]) from None
    return tasks


def compile_graph(raw_spec: Any, stored_tasks: bytes | None = None) -> Graph:
    """Check a spec as it stands in a manifest. Raises `Invalid` with every problem found."""
    spec = validate(DispatchSpec, raw_spec, ("spec",))
    return _Compiler(spec, _tasks(spec, raw_spec, stored_tasks)).compile()


def _tasks(spec: DispatchSpec, raw_spec: dict[str, Any], stored: bytes | None) -> list[Task]:
    if not spec.packed_tasks and not spec.defaults:
        return spec.tasks
    raw_tasks = unpack_tasks(spec.packed_tasks, stored) if spec.packed_tasks else raw_spec["tasks"]
    tasks, problems = [], []
    for position, raw in enumerate(raw_tasks):
        name = raw.get("name", position) if isinstance(raw, dict) else position
        try:
            merged = _merge(raw_spec.get("defaults") or {}, raw)
            tasks.append(validate(Task, merged, ("spec", "tasks", position), f"task {name!r}"))
        except Invalid as invalid:
            problems += invalid.problems
    if problems:
        raise Invalid(problems)
    return tasks


def _merge(default: Any, given: Any) -> Any:
    if not all(isinstance(each, dict) and not references.key_of(each) for each in (default, given)):
        return given
    if given.get("use", default.get("use")) != default.get("use"):
        return given  # one executor's options mean nothing to another
    return default | {key: _merge(default.get(key), value) for key, value in given.items()}


def _names_defined(source: str | None) -> set[str] | None:
    """Every name that a module may bind; None where only running it could tell."""
    try:
        tree = ast.parse(source or "")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None  # the workers' Python may be newer than this one
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, ast.Name) and (isinstance(node.ctx, ast.Store) or node.id == "globals"):
            names.add(node.id)
    return None if names & {"*", "globals", "__getattr__"} else names


class _Compiler:
    def __init__(self, spec: DispatchSpec, tasks: list[Task]) -> None:
        self.spec = spec
        self.vertices = [Vertex(position, task) for position, task in enumerate(tasks)]
        self.ids: dict[str, int] = {}
        self.problems: list[tuple[Location, str]] = []
        self.callables = _names_defined(spec.source)
        self.at: Location = ()
        self.subject = ""

    def compile(self) -> Graph:
        for vertex in self.vertices:
            if self.ids.setdefault(vertex.task.name, vertex.id) != vertex.id:
                self._enter(vertex)
                self._report("name", "another task has the same name")
        for vertex in self.vertices:
            self._link(vertex)
        self._check_parameters_and_setup()
        result = self._result()
        if (edges := sum(len(vertex.parents) for vertex in self.vertices)) > limits.EDGES:
            self._report("tasks", f"the graph has {edges:,} edges; the limit is {limits.EDGES:,}")
        order = self._order()
        if self.problems:
            raise Invalid(self.problems)
        return Graph(self.spec, self.vertices, self.ids, order, result)

    def _enter(self, vertex: Vertex) -> None:
        self.at, self.subject = ("spec", "tasks", vertex.id), f"task {vertex.task.name!r}"

    def _report(self, field: str, text: str) -> None:
        self.problems.append(((*self.at, field), f"{self.subject}: {text}"))

    def _suggest(self, word: str, known: Any) -> str:
        return suggest(word, known) if len(self.problems) < _SUGGESTIONS else ""

    def _task_id(self, field: str, name: str) -> Iterator[int]:
        if name in self.ids:
            yield self.ids[name]
        else:
            self._report(field, f"{field} names the unknown task {name!r}{self._suggest(name, self.ids)}")

    def _references(self, field: str, tree: Any, *allowed: str) -> list[Reference]:
        """Check the references in a field, and return those to other tasks."""
        try:
            found = list(references.find(tree))
        except BadReference as error:
            self._report(field, f"{field}: {error}")
            return []
        to_tasks = []
        for reference in found:
            kind, target = reference.kind, reference.target
            if kind != "$value" and kind not in allowed:
                self._report(field, f"{field} uses {kind}, which {_ONLY[kind]}")
            elif kind == "$param" and target not in self.spec.parameters:
                hint = self._suggest(target, self.spec.parameters)
                self._report(field, f"{field} names the unknown parameter {target!r}{hint}")
            elif kind == "$value" and not _is_json(target):
                self._report(field, f"{field} has a $value that is not JSON text")
            elif kind == "$from" and list(self._task_id(field, target)):
                to_tasks.append(reference)
        return to_tasks

    def _link(self, vertex: Vertex) -> None:
        self._enter(vertex)
        task = vertex.task
        allowed = ("$param", "$from") + (("$item",) if task.for_each is not None else ())
        used = self._invocation(task, *allowed)
        used += self._references("env", list(task.env.values()), *allowed)
        for name in task.env:
            if not name or "=" in name or "\0" in name:
                self._report("env", f"{name!r} cannot be the name of an environment variable")
        inputs = dict.fromkeys(self.ids[reference.target] for reference in used)
        vertex.inputs = tuple(inputs)
        after = [parent for name in task.depends_on for parent in self._task_id("dependsOn", name)]
        vertex.parents = tuple(inputs | dict.fromkeys(after + self._for_each(task.for_each)))
        for parent in vertex.parents:
            self.vertices[parent].children.append(vertex.id)
        for rule in filter(None, (task.placement.required, task.placement.preferred)):
            for name in (*rule.with_tasks, *rule.away_from_tasks):
                list(self._task_id("placement", name))

    def _invocation(self, invocation: Invocation, *allowed: str) -> list[Reference]:
        call = invocation.call
        if call and ":" in call:
            module, _, function = call.partition(":")
            if not all(part.isidentifier() for part in (*module.split("."), *function.split("."))):
                self._report("call", f"{call!r} is not of the form module:function")
        elif call and not self._may_define(call):
            hint = self._suggest(call, self.callables) or "; to import one, write module:function"
            self._report("call", f"spec.source defines no function {call!r}{hint}")
        return [
            *self._references("args", invocation.args, *allowed),
            *self._references("kwargs", list(invocation.kwargs.values()), *allowed),
            *self._references("command", invocation.command, *allowed),
        ]

    def _may_define(self, call: str) -> bool:
        return call in self.spec.functions or self.callables is None or call.split(".")[0] in self.callables

    def _for_each(self, items: Any) -> list[int]:
        whole = references.key_of(items) is not None
        if isinstance(items, dict) and items.keys() == {"range"}:
            count = items["range"]
            if not references.key_of(count) and (type(count) is not int or not 0 <= count <= limits.ITEMS):
                self._report("forEach", f"range must be a whole number from 0 to the limit, {limits.ITEMS:,}")
        elif not (items is None or whole or isinstance(items, list)):
            self._report("forEach", "forEach takes a list, a reference to one, or {range: N}")
        found = self._references("forEach", items, "$param", "$from")
        return [self._need_part(reference, split=whole) for reference in found]

    def _need_part(self, reference: Reference, split: bool = False) -> int:
        producer, path = self.vertices[self.ids[reference.target]], reference.path
        if path and path not in producer.parts:
            producer.parts += (path,)
        if split and path not in producer.splits:
            producer.splits += (path,)
        return producer.id

    def _check_parameters_and_setup(self) -> None:
        self.at, self.subject = ("spec",), "spec"
        self._references("parameters", list(self.spec.parameters.values()))
        for position, step in enumerate(self.spec.setup):
            self.at, self.subject = ("spec", "setup", position), f"setup[{position}]"
            self._invocation(step, "$param")

    def _result(self) -> Any:
        self.at, self.subject = ("spec",), "spec"
        if self.spec.result is None:
            leaves = [vertex for vertex in self.vertices if not vertex.children]
            return {"$from": leaves[0].task.name} if len(leaves) == 1 else None
        for reference in self._references("result", self.spec.result, "$param", "$from"):
            self._need_part(reference)
        return self.spec.result

    def _order(self) -> list[int]:
        try:
            return list(graphlib.TopologicalSorter({v.id: v.parents for v in self.vertices}).static_order())
        except graphlib.CycleError as error:
            cycle = [self.vertices[each] for each in reversed(error.args[1])]
            names = [repr(vertex.task.name) for vertex in cycle]
            shown = names if len(names) <= 12 else [*names[:10], "…", names[-1]]
            self._enter(cycle[0])
            self._report("dependsOn", f"its dependencies form a cycle: {' needs '.join(shown)}")
            return []


_ONLY = {
    "$item": "only the arguments, command and env of a task with forEach can use",
    "$from": "only tasks and the result can use",
    "$param": "a parameter cannot use",
}


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
