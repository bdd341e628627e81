"""Fills in the references in a task's arguments, command and environment."""

import functools
import json
from typing import Any

from towline.data import encoded, values
from towline.protocol import combinations, references
from towline.protocol.references import Reference
from towline_worker.runner.protocol import Order, Urls, WireDict

_COMBINED = tuple(f'{{"{kind}":' for kind in combinations.KINDS)


class Templates:
    """An invocation, parsed once for all the items that use it."""

    def __init__(self, invocation: WireDict, env: dict[str, str]) -> None:
        self.call: str | None = invocation.get("call")
        self.args = json.loads(invocation.get("args", "[]"))
        self.kwargs = {name: json.loads(text) for name, text in invocation.get("kwargs", {}).items()}
        self.command = json.loads(invocation.get("command", "null"))
        self.env = {name: json.loads(text) for name, text in env.items()}


class Resolver:
    """Resolves the references of one attempt. Each value is a copy, so the task may change it."""

    def __init__(
        self, parameters: dict[str, str], task: WireDict, order: Order, fetch: values.Prefetcher
    ) -> None:
        self._parameters = parameters
        self._task = task
        self._assign: WireDict = order.get("assign", {})
        self._secrets = order.get("secrets", {})
        self._fetch = fetch
        self._is_plain = "index" not in self._assign  # or else the next item needs the same parts

    def prefetch_inputs(self, templates: Templates) -> None:
        """Ask the agent to download concurrently the stored inputs that the task uses whole."""
        inputs = self._task.get("inputs", {})
        if len(inputs) > 1 and sum(encoded.STORED in text for text in inputs.values()) > 1:
            used = references.find([*templates.args, *templates.kwargs.values()], depth=-1)
            whole = [inputs[each.target] for each in used if each.kind == "$from" and not each.path]
            self._fetch.expect([digest for text in whole for digest in encoded.stored_objects(text)])

    def value(self, template: Any) -> Any:
        return references.substitute(template, self._resolve)

    def text(self, template: Any, subject: str) -> str:
        value = self.value(template)
        try:
            text = references.as_text(value)
        except (TypeError, ValueError) as error:
            raise references.BadReference(f"{subject} must be a string or plain data: {error}") from None
        if "\0" in text:
            raise references.BadReference(f"{subject} holds a NUL character, which a process cannot be given")
        return text

    def urls(self) -> Urls:
        def resolve(field: str, subject: str) -> dict[str, str]:
            templates = self._task.get(field, {}).items()
            return {name: self.text(json.loads(each), f"{subject} {name!r}") for name, each in templates}

        return {"inputs": resolve("urls", "the input"), "publish": resolve("publish", "publish")}

    def _resolve(self, reference: Reference) -> Any:
        kind, target, path = reference.kind, reference.target, reference.path
        if kind == "$from":
            return values.decode(self._task["inputs"][target], self._fetch, path, once=self._is_plain)
        if kind == "$value":
            return values.decode(target, self._fetch, path, once=self._is_plain)
        if kind == "$param":
            return references.pick(self.value(json.loads(self._parameters[target])), path)
        if kind == "$secret":
            return self._secrets[target]
        if target == "value" and "item" in self._assign:
            return values.decode(self._assign["item"], self._fetch, path)
        if target == "value" and "items" in self._task:
            return self._item(self._task["items"], self._assign["index"], path)
        return references.pick(self._assign.get("index"), path)

    def _item(self, items: str, index: int, path: references.Path) -> Any:
        if not items.startswith(_COMBINED):
            return values.decode(items, self._fetch, (index, *path))
        kind, lengths = _shape(items)
        parts = list(enumerate(combinations.positions(kind, lengths, index)))
        if not path:
            return tuple(values.decode(items, self._fetch, (kind, *part)) for part in parts)
        part = references.pick_step(tuple(parts), path[0], path)
        return values.decode(items, self._fetch, (kind, *part, *path[1:]))


@functools.lru_cache(maxsize=4)
def _shape(items: str) -> tuple[str, list[int]]:
    """The kind of a zip or a product, and the length of each of its lists."""
    ((kind, lists),) = json.loads(items).items()
    return kind, [encoded.length_of(each) or 0 for each in lists]
