"""Checks what one task refers to, and ties it to its parents."""

import json
import re
from collections.abc import Callable, Collection
from itertools import chain
from typing import Any

from towline.data import encoded
from towline.graph.model import FileInput, Graph, Vertex
from towline.protocol import combinations, conditions, limits, references, urls, yaml_hints
from towline.protocol.references import BadReference, Reference, suggest
from towline.resources.problems import MOST_PROBLEMS, Invalid, Location
from towline.resources.task import Invocation, check_path

# Limits the work on "did you mean" hints, each of which compares a word with all names.
_SUGGESTION_BUDGET = 2_000_000
_MOST_LISTS = 64
_OPEN = {"open": True}
_WHERE_ALLOWED = {
    "$item": "only the arguments, command and env of a task with forEach can use",
    "$from": "only tasks and the result can use",
    "$param": "a parameter cannot use",
    "$secret": "only env can use",
}


def store_url(digest: str, size: int, *, directory: bool = False, executable: bool = False) -> str:
    """How `inputs` names an uploaded file, or the tar archive of a directory."""
    return f"store:{'directory' if directory else 'program' if executable else 'file'}/{digest}/{size}"


def stored_at(url: Any) -> str | None:
    """The encoded value of the upload at a `store_url`."""
    pattern = r"store:(file|program|directory)/([0-9a-f]{64})/([0-9]{1,12})"
    match = re.fullmatch(pattern, url) if type(url) is str else None
    if match is None:
        return None
    kind = {"format": "file", "executable": True} if match[1] == "program" else {"format": match[1]}
    return encoded.dumps({encoded.STORED: {"digest": match[2], "size": int(match[3])} | kind})


class Linker:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.problems: list[tuple[Location, str]] = []
        self.parameter_bytes = 0  # counted for each task that uses them
        self._at: Location = ()
        self._subject = ""
        self._found: list[Reference] = []
        self._suggestion_cost = 0
        self._parts: dict[int, set[references.Path]] = {}
        self._sizes: dict[str, int] = {}  # of parameters

    def enter(self, at: Location, subject: str) -> None:
        """Start on a new part of the spec. Problems are reported at `at`, and begin with `subject`."""
        self._at, self._subject, self._found = at, subject, []

    def report(self, field: str, text: str) -> None:
        self.problems.append(((*self._at, field), f"{self._subject}: {text}"))
        if len(self.problems) >= MOST_PROBLEMS:
            raise Invalid(self.problems)

    def _suggest(self, word: str, *known: Collection[str]) -> str:
        self._suggestion_cost += max(len(word), 8) ** 2 * sum(map(len, known))
        return suggest(word, chain(*known)) if self._suggestion_cost <= _SUGGESTION_BUDGET else ""

    def link(self, vertex: Vertex) -> None:
        """Resolve a task's references, and set its vertex's fields.

        The compiler sets its parents' `children`.
        """
        task = vertex.task
        allowed = ("$param", "$from") + (("$item",) if task.for_each is not None else ())
        used = self.invocation(task, *allowed) + self._env(task.env, *allowed)
        used += self._urls(vertex, *allowed)
        vertex.inputs = tuple(dict.fromkeys(self.graph.ids[reference.target] for reference in used))
        for reference in (each for each in used if each.path) if task.cache else ():
            producer = self.graph.vertex(self.graph.ids[reference.target])
            producer.picks = producer.picks or set()
            producer.picks.add(reference.path)
        whole = [*vertex.inputs, *self._depends_on(task.depends_on), *self._when(task.when)]
        whole += self._for_each(vertex)
        whole += self._approval_message(task.approval.message) if task.approval else []
        whole += [parent for parent in self._files(vertex) if parent != vertex.each]
        vertex.streams = vertex.each is not None and vertex.each not in whole
        vertex.parents = tuple(dict.fromkeys(whole + ([] if vertex.each is None else [vertex.each])))
        vertex.parameters = tuple(self.parameters_used())
        self.parameter_bytes += sum(map(self._size_of, (*vertex.parameters, *self.graph.setup_parameters)))
        vertex.secrets = tuple(
            {each.target.partition("/")[0] for each in self._found if each.kind == "$secret"}
        )
        for rule in filter(None, (task.placement.required, task.placement.preferred)):
            for name in (*rule.with_tasks, *rule.away_from_tasks):
                self._task("placement", name)

    def parameters_used(self) -> list[str]:
        return sorted({each.target for each in self._found if each.kind == "$param"})

    def _task(self, field: str, name: Any) -> Vertex | None:
        graph = self.graph
        if isinstance(name, str) and name in graph.ids:
            return graph.vertex(graph.ids[name])
        if isinstance(name, str) and name in graph.groups:
            self.report(field, f"{field} names the group {name!r}; only dependsOn can name a group")
        else:
            hint = yaml_hints.hint(name) or self._suggest(str(name), graph.ids, graph.groups)
            self.report(field, f"{field} names the unknown task {name!r}{hint}")
        return None

    def _depends_on(self, names: list[str]) -> list[int]:
        groups = [self.graph.groups[name] for name in names if name in self.graph.groups]
        tasks = (self._task("dependsOn", name) for name in names if name not in self.graph.groups)
        return [*(each.id for each in tasks if each), *groups]

    def references(self, field: str, tree: Any, *allowed: str) -> list[Reference]:
        """Check the references in a field, and return those to other tasks."""
        if not tree:
            return []
        try:
            found = list(references.find(tree))
        except BadReference as error:
            self.report(field, f"{field}: {error}")
            return []
        to_tasks, parameters = [], self.graph.spec.parameters
        for reference in found:
            kind, target = reference.kind, reference.target
            if kind != "$value" and kind not in allowed:
                self.report(field, f"{field} uses {kind}, which {_WHERE_ALLOWED[kind]}")
            elif kind == "$param" and target not in parameters:
                hint = yaml_hints.lost_key(target, parameters) or self._suggest(target, parameters)
                self.report(field, f"{field} names the unknown parameter {target!r}{hint}")
            elif kind == "$value" and (problem := _problem_in_value(target)):
                self.report(field, f"{field} has a $value that {problem}")
            elif kind == "$from" and self._task(field, target):
                to_tasks.append(reference)
        self._found += found
        return to_tasks

    def invocation(self, invocation: Invocation, *allowed: str) -> list[Reference]:
        call, defined = invocation.call, self.graph.source.names
        if call and ":" in call:
            module, _, function = call.partition(":")
            if not all(part.isidentifier() for part in (*module.split("."), *function.split("."))):
                self.report("call", f"{call!r} is not of the form module:function")
        elif call and not (
            call in self.graph.spec.functions or defined is None or call.split(".")[0] in defined
        ):
            hint = self._suggest(call, defined) or "; to import one, write module:function"
            self.report("call", f"spec.source defines no function {call!r}{hint}")
        return [
            *self.references("args", invocation.args, *allowed),
            *self.references("kwargs", list(invocation.kwargs.values()), *allowed),
            *self.references("command", invocation.command, *allowed),
        ]

    def _env(self, env: dict[str, Any], *allowed: str) -> list[Reference]:
        for name in env:
            if not name or "=" in name or "\0" in name:
                self.report("env", f"{name!r} cannot be the name of an environment variable")
        return self.references("env", list(env.values()), "$secret", *allowed)

    def _when(self, condition: Any) -> list[int]:
        try:
            if condition is not None:
                conditions.check(condition)
        except BadReference as error:
            self.report("when", f"when: {error}")
        return self.evaluated("when", condition)

    def _approval_message(self, message: Any) -> list[int]:
        if not (isinstance(message, str) or references.key_of(message)):
            self.report("approval", "approval.message takes text, a reference or a $concat")
        return self.evaluated("approval", message)

    def _for_each(self, vertex: Vertex) -> list[int]:
        items = vertex.task.for_each
        if kind := combinations.kind_of(items):
            if not (isinstance(lists := items[kind], list) and 0 < len(lists) <= _MOST_LISTS):
                self.report(
                    "forEach", f"{kind} takes a list of 1 to {_MOST_LISTS} lists, ranges or references"
                )
                return []
            return [producer for each in lists for producer in self._sequence(vertex, each)]
        if isinstance(items, dict) and items.keys() == {"$each"}:
            followed = self._task("forEach", items["$each"])
            if followed and followed.task.for_each is None:
                self.report("forEach", f"$each names {followed.task.name!r}, which has no forEach")
            elif followed and followed.task.for_each == _OPEN:
                self.report("forEach", f"$each names {followed.task.name!r}, whose forEach is open")
            vertex.each = followed.id if followed else None
            return []
        if items == _OPEN:
            vertex.is_open = True
            if self.graph.spec.open is None:
                self.report("forEach", "an open forEach needs a Dispatch with open: true")
            return []
        return [] if items is None else self._sequence(vertex, items)

    def _sequence(self, vertex: Vertex, items: Any) -> list[int]:
        whole = references.key_of(items) is not None
        if isinstance(items, dict) and items.keys() == {"range"}:
            count = items["range"]
            if not references.key_of(count) and (type(count) is not int or not 0 <= count <= limits.ITEMS):
                self.report("forEach", f"range must be a whole number from 0 to the limit, {limits.ITEMS:,}")
        elif not (whole or isinstance(items, list)):
            text = "a list, a reference to one, {range: N}, {$each: task}, {zip: LISTS} or {product: LISTS}"
            self.report("forEach", f"forEach takes {text}")
        needed = self.evaluated("forEach", items, split=whole)
        for producer in needed if whole and vertex.task.cache else ():
            self.graph.vertex(producer).by_item = True
        return needed

    def evaluated(self, field: str, tree: Any, split: bool = False) -> list[int]:
        """Check a field whose value the operator works out, and return the tasks that it needs."""
        if tree is None:
            return []
        before, to_tasks = len(self._found), self.references(field, tree, "$param", "$from")
        used = (each.target for each in self._found[before:] if each.kind == "$param")
        if sum(map(self._size_of, used)) > limits.PARAMETER_BYTES:
            limit = f"the limit of {limits.PARAMETER_BYTES >> 20} MiB"
            self.report(field, f"{field}: its parameters, counted at each use, are over {limit}")
        return [self._need_part(field, each, split) for each in to_tasks]

    def _size_of(self, name: str) -> int:
        if name not in self._sizes:
            self._sizes[name] = len(json.dumps(self.graph.spec.parameters.get(name)))
        return self._sizes[name]

    def _need_part(self, field: str, reference: Reference, split: bool) -> int:
        """Record that the operator needs this part of a task's result. Returns that task's id."""
        producer, path = self.graph.vertex(self.graph.ids[reference.target]), reference.path
        if producer.id not in self._parts:
            self._parts[producer.id] = set(producer.parts)
        if path and path not in (picked := self._parts[producer.id]):
            if len(picked) >= limits.PARTS:
                text = f"over {limits.PARTS:,} parts of {reference.target!r} are picked, which is the limit"
                self.report(field, f"{field}: {text}")
                return producer.id
            picked.add(path)
            producer.parts += (path,)
        if split and path not in producer.splits:
            producer.splits += (path,)
        return producer.id

    def _urls(self, vertex: Vertex, *allowed: str) -> list[Reference]:
        """Check the URLs in `inputs` and `publish`, and return their references to other tasks."""
        task, found = vertex.task, []
        for path, source in task.inputs.items():
            if self._is_url(source):
                vertex.urls[path] = source
                found += self._url("inputs", f"input {path!r}", source, urls.check_source, *allowed)
        vertex.uses_urls = bool(vertex.urls or task.publish)
        for url, upload in (task.local_files or {}).items():
            if stored := stored_at(upload):
                vertex.local_files = vertex.local_files or {}
                vertex.local_files[url] = stored
            else:
                self.report("localFiles", f"localFiles: {url!r} names no upload")
        for name, target in task.publish.items():
            if name not in task.outputs:
                hint = yaml_hints.lost_key(name, task.outputs) or self._suggest(name, task.outputs)
                self.report("publish", f"publish names {name!r}, which is not among its outputs{hint}")
            found += self._url("publish", f"publish {name!r}", target, urls.check_target, *allowed)
        return found

    def _is_url(self, source: Any) -> bool:
        if isinstance(source, str):
            return "://" in source and not source.startswith(urls.FILE)
        if not references.key_of(source) or "file" in source:
            return False
        # Of a task with outputs, it is more likely that `file` was forgotten.
        producer = self.graph.ids.get(str(source["$from"])) if source.keys() == {"$from"} else None
        return producer is None or not self.graph.vertex(producer).task.outputs

    def _url(
        self, field: str, subject: str, url: Any, check: Callable[[str], None], *allowed: str
    ) -> list[Reference]:
        if references.key_of(url):
            return self.references(field, url, *allowed)
        try:
            if not isinstance(url, str):
                raise urls.BadUrl("a URL is text, a reference or a $concat")
            check(url)
        except urls.BadUrl as error:
            self.report(field, f"{subject}: {error}")
        return []

    def _files(self, vertex: Vertex) -> list[int]:
        for path, source in vertex.task.inputs.items():
            try:
                check_path(path)
            except ValueError as error:
                self.report("inputs", f"inputs: {error}")
            if path not in vertex.urls and (found := self._file(path, source)):
                vertex.files[path] = found
        return [each.parent for each in vertex.files.values() if each.parent is not None]

    def _file(self, path: str, source: Any) -> FileInput | None:
        if stored := stored_at(source):
            return FileInput(None, stored)
        if isinstance(source, str) and source.startswith("file:"):
            self.report(
                "inputs", f"input {path!r} is a local file; send it with `towline run` or `towline submit`"
            )
        elif not (isinstance(source, dict) and source.keys() == {"$from", "file"}):
            self.report("inputs", f"input {path!r} must be {{$from: TASK, file: NAME}}, file:PATH or a URL")
        elif producer := self._task("inputs", source["$from"]):
            name, outputs = str(source["file"]), producer.task.outputs
            if name in outputs:
                return FileInput(producer.id, name)
            hint = yaml_hints.hint(source["file"]) or yaml_hints.lost_key(name, outputs)
            hint = hint or self._suggest(name, outputs)
            self.report("inputs", f"task {producer.task.name!r} has no output {name!r}{hint}")
        return None


def _problem_in_value(text: str) -> str | None:
    try:
        tree = json.loads(text)
    except (ValueError, RecursionError):
        return "is not JSON text"
    if len(text) > limits.NESTING and limits.is_too_deep(tree):
        return f"is nested more than {limits.NESTING} deep, which is the limit"
    try:
        encoded.check_markers(tree)
    except ValueError as error:
        return f"cannot be read: {error}"
    return None
