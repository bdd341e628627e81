"""What goes into a job's cache key, in parts that `explain` can name. The engine works out their digests."""

import json
from typing import Any

from towline.data import encoded
from towline.graph import Graph
from towline.protocol import references
from towline.protocol.references import BadReference, Path
from towline.resources.node import Record
from towline.resources.task import Invocation
from towline_operator.core.inputs import results, retry_keys
from towline_operator.core.model.commands import CacheEntry, JobInputs, KeyPart, LookUp, ValuePart, digest
from towline_operator.core.model.events import NO_PATHS
from towline_operator.core.model.job import Job
from towline_operator.core.model.node import Node
from towline_operator.core.model.state import State
from towline_operator.core.telemetry import timeline

_FINGERPRINTED_AHEAD = 256
_NAMED_ARGUMENTS = 16  # more than these are one part


def why_uncacheable(node: Node) -> str | None:
    """Why the outcome of a task with `cache` depends on more than code, image and inputs."""
    task = node.task
    for field, is_set in (("gang", task.gang), ("runOn", task.run_on), ("service", task.service)):
        if is_set:
            return f"it has {field}"
    if task.only_waits:
        return "it has approval" if task.approval else "it has sleep"
    if task.run_if != "succeeded":
        return "it has runIf"
    if any(relation.together for relation in node.placement.required):
        return "it must share a place with another task, and may leave or find something there"
    return None


def is_cached(node: Node) -> bool:
    graph = node.run.graph
    return bool(node.task.cache and graph and not graph.spec.no_cache and not why_uncacheable(node))


def is_refreshed(node: Node) -> bool:
    return bool(node.run.graph and node.run.graph.refreshes(node.task))


def needs_fingerprint(state: State, node: Node, index: int | None) -> bool:
    """Whether the engine is to check the files at a job's Paths, for this run's sake or a retry's."""
    task = node.task
    is_looked_up = not (task.gang or task.run_on or task.service)
    return state.config.sees_files and is_looked_up and retry_keys.takes_paths(node, index)


def needs_look_up(state: State, node: Node, index: int | None) -> bool:
    """Whether a new job may have an earlier outcome that cannot be taken at once."""
    task = node.task
    is_retried = node.vertex.uses_urls and task.name in node.run.previous
    if is_retried and not (task.gang or task.run_on or task.service):
        return True
    return (task.cache and is_cached(node)) or needs_fingerprint(state, node, index)


def prepare(state: State, node: Node, values: dict[str, str], files: dict[str, str]) -> None:
    """Work out the keys of a node that opens."""
    graph = node.run.graph
    assert graph
    description = retry_keys.describe(state, node, values, files)
    node.inputs.retry_key = retry_keys.of_node(node, description)
    may_take_paths = encoded.PATHS in description
    if node.task.cache and not any(_code(graph, each)[1] for each in (node.task, *graph.spec.setup)):
        node.inputs.released_key = retry_keys.of_description(description, encoded.without_keys)
    if node.task.cache and graph.spec.no_cache:
        timeline.note_reuse(node, "cache not used: the run has noCache", jobs=0)
    elif node.task.cache and (reason := why_uncacheable(node)):
        timeline.note_reuse(node, f"not cacheable: {reason}", jobs=0)
    if may_take_paths or is_cached(node):
        node.inputs.key_parts = _shared_parts(state, node, files)
        node.inputs.takes_paths = may_take_paths and _takes_paths(node.inputs.key_parts)
    if (node.inputs.takes_paths or node.vertex.urls) and (
        node.task.service or node.task.gang or node.task.run_on
    ):
        node.inputs.retry_key = digest(
            node.inputs.retry_key, node.run.ref.uid
        )  # nobody checks its files, and others build on it


def look_up(state: State, job: Job) -> LookUp:
    node, index = job.node, job.index
    command = LookUp(node.run.ref, node.id, index, _inputs(state, node, index), state.config.sees_files)
    if node.followed and (followed := node.followed.progress.items):
        command.progress = followed.succeeded + followed.failed - followed.reused
    if is_cached(node):
        command.since, command.refresh = state.now - node.task.cache_ttl, is_refreshed(node)
        command.released_key = _released_key(state, node, index)
    elif (
        index is not None
        and node.progress.items
        and not (node.followed or node.vertex.is_open)
        and node.task.name not in node.run.previous
    ):
        # These items will run whatever is found, so a round trip for each would only hold them up.
        later = range(index + 1, min(index + _FINGERPRINTED_AHEAD, len(node.progress.items.results)))
        command.ahead = {each: _item(state, node, each) for each in later}
    return command


def entry_for(state: State, job: Job, record: Record) -> CacheEntry | None:
    """None if it is not known for what files, or on what image, the outcome holds."""
    node = job.node
    fingerprint = job.fingerprint if retry_keys.takes_paths(node, job.index) else NO_PATHS
    if (
        not is_cached(node)
        or fingerprint is None
        or not (node.task.image or job.revision == node.pool.revision)
    ):
        return None
    if record.versions == retry_keys.OF_CHILD:
        timeline.note_reuse(node, "not cacheable: the workflow that it returned uses URLs")
        return None
    if record.versions == retry_keys.OF_APPROVAL:
        timeline.note_reuse(node, "not cacheable: the workflow that it returned has an approval")
        return None
    is_first, node.inputs.has_cached = not node.inputs.has_cached, True
    return CacheEntry(
        node_id=node.id,
        inputs=_inputs(state, node, job.index),
        position=None if job.ignored_index else job.index,
        fingerprint=fingerprint,
        at=state.now,
        expires=state.now + node.task.cache_ttl,
        record=record.model_copy(update={"reused_from": node.run.ref.name, "child": None}),
        is_first=is_first,
    )


class _Templates:
    """Takes templates apart into their own text and the values that they refer to."""

    def __init__(self, state: State, node: Node) -> None:
        self._state, self._node = state, node
        self._picks: list[ValuePart] = []

    def part(self, name: str, templates: Any, plain: Any = None) -> KeyPart:
        text = json.dumps([self._walk(templates), json.dumps(plain, sort_keys=True)])
        picks, self._picks = self._picks, []
        return KeyPart(
            name, self._stable(text), tuple(ValuePart(self._stable(text), path) for text, path in picks)
        )

    def _stable(self, text: str) -> str:
        return retry_keys.without_addresses(self._state, self._node.run, text)

    def _walk(self, tree: Any, path: Path = ()) -> Any:
        while path and not references.key_of(tree):
            try:
                tree, path = references.pick(tree, path[:1]), path[1:]
            except BadReference:
                return [self._walk(tree), path]  # the task will fail, and say so
        key = references.key_of(tree)
        if key in ("$param", "$from", "$value"):
            reference = references.parse(tree, key)
            return self._follow(key, reference.target, (*reference.path, *path))
        if path or key in ("$literal", "$item", "$secret"):
            return {"$literal": tree, "path": path}
        if isinstance(tree, dict):
            return {name: self._walk(child) for name, child in tree.items()}
        return [self._walk(child) for child in tree] if isinstance(tree, list) else tree

    def _follow(self, kind: str, target: str, path: Path) -> Any:
        run = self._node.run
        assert run.graph
        if kind == "$param":
            return self._walk(run.graph.spec.parameters[target], path)
        if kind == "$from":
            parent = run.nodes[run.graph.ids[target]]
            target = json.dumps(parent.inputs.retry_key) if parent.task.service else results.value_of(parent)
        self._picks.append(ValuePart(target, path))
        return {"$value": None}


def _call(invocation: Invocation) -> list[Any]:
    # Keyword arguments are pairs, since one of them may be named like a reference.
    return [invocation.args, [list(pair) for pair in invocation.keywords().items()], invocation.command]


def _code(graph: Graph, invocation: Invocation) -> Any:
    """With what a function of `spec.source` reaches without naming it, which a retry's key leaves out."""
    call = invocation.call
    is_in_source = call and ":" not in call and call not in graph.spec.functions
    return retry_keys.code_of(graph, invocation), is_in_source and graph.source.indirect_version(call or "")


def _shared_parts(state: State, node: Node, files: dict[str, str]) -> tuple[KeyPart, ...]:
    """Those that are the same for all of a node's items."""
    task, graph, templates = node.task, node.run.graph, _Templates(state, node)
    assert graph
    steps = [(step.call, step.per, task.version or _code(graph, step)) for step in graph.spec.setup]
    settings = [task.parse, task.stdout, task.outputs, task.executor and task.executor.to_json()]
    arguments = [(f"argument {place + 1}", each) for place, each in enumerate(task.args)]
    arguments += [(f"argument {name!r}", each) for name, each in task.kwargs.items()]
    if len(arguments) > _NAMED_ARGUMENTS:
        arguments = [("its arguments", _call(task))]
    urls = node.vertex.urls
    return (
        templates.part("its code", None, [task.version or _code(graph, task), task.call]),
        templates.part("its command", task.command),
        *(templates.part(name, each) for name, each in arguments),
        templates.part("the names or the order of its keyword arguments", None, list(task.keywords())),
        templates.part("its env", [[name, task.env[name]] for name in sorted(task.env)]),
        templates.part("its input files", None, files),
        *([templates.part("its input URLs", sorted(map(list, urls.items())))] if urls else ()),
        templates.part("its executor, parse, stdout or outputs", None, settings),
        templates.part("its setup", [_call(step) for step in graph.spec.setup], steps),
    )


def _takes_paths(parts: tuple[KeyPart, ...]) -> bool:
    """Whether a `Path` may be among the values. Only the engine can look inside stored ones."""
    picks = (pick for part in parts for pick in part.picks if encoded.has_paths(pick.value))
    return any(
        not path or encoded.has_paths(encoded.dumps(encoded.descend(json.loads(value), path)[0]))
        for value, path in picks
    )


def _item(state: State, node: Node, index: int) -> KeyPart:
    task, items, followed = node.task, node.progress.items, node.followed
    assert items
    named = [*task.kwargs.values(), *task.env.values(), *node.vertex.urls.values()]
    used = references.find([task.args, named, task.command], depth=-1)
    uses = [each for each in used if each.kind == "$item"]
    files: dict[str, Any] | None = None
    if followed and followed.progress.items:
        whole = ValuePart(followed.progress.items.results[index] or encoded.NULL)
        made = followed.progress.items.files.get(index, {})
        files = {
            path: made.get(name)
            for path, (parent, name) in node.vertex.files.items()
            if parent == followed.id
        }
    elif items.open is not None:
        item = items.open.unfinished[index]
        is_named = item.identity and not encoded.has_paths(item.value)
        whole = ValuePart(encoded.dumps(item.identity) if is_named else item.value)
    elif items.source is None or items.combination:
        whole = ValuePart(str(index))
    else:
        whole = (
            ValuePart(values[index])
            if (values := retry_keys.inline_items(items))
            else ValuePart(items.source, (index,))
        )
    # Items that the task never receives would otherwise all share one entry.
    paths = [each.path for each in uses if each.target == "value"] or [()]
    position = index if any(each.target == "index" for each in uses) or not (uses or files) else None
    if items.combination:
        parts = _parts_of_tuple(retry_keys.elements(items.combination, index), paths)
        files = {"tuple": [len(path) for path in paths]}  # so that no plain item has the same key
    else:
        parts = [ValuePart(whole.value, (*whole.path, *path)) for path in paths]
    picks = tuple(
        ValuePart(retry_keys.without_addresses(state, node.run, text), path) for text, path in parts
    )
    return KeyPart("its item", json.dumps([position, files], sort_keys=True), picks)


def _parts_of_tuple(elements: list[ValuePart], paths: list[Path]) -> list[ValuePart]:
    """The parts at `paths` of an item of a `zip` or a `product`. A wrong path counts as the whole."""
    parts = []
    for path in paths:
        if path and isinstance(first := path[0], int) and -len(elements) <= first < len(elements):
            parts.append(ValuePart(elements[first].value, (*elements[first].path, *path[1:])))
        else:
            parts += elements
    return parts


def _software(state: State, node: Node) -> list[str | None]:
    """A task's own image has nothing of the pool's software."""
    pool = node.pool.spec
    return [node.task.image] if node.task.image else [state.image_of(pool), *pool.requirements]


def _inputs(state: State, node: Node, index: int | None) -> JobInputs:
    own = [KeyPart("its image or requirements", json.dumps(_software(state, node)))]
    own += [] if index is None else [_item(state, node, index)]
    return JobInputs(node.task.name, node.inputs.key_parts, tuple(own))


def _released_key(state: State, node: Node, index: int | None) -> str | None:
    """The key under which version 0.1 cached the job, unless its entry could be of other inputs."""
    if node.vertex.urls:
        return None
    if len(node.task.kwargs) > 1 or retry_keys.takes_paths(node, index) or not node.inputs.released_key:
        return None
    key = retry_keys.positioned(node, index, node.inputs.released_key, encoded.without_keys)
    return digest(key) if node.task.image else digest(key, *_software(state, node))
