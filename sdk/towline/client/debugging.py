"""Runs a recorded task again on this machine, in `towline_worker.execution.debugging`.

That process gets the messages which a worker would get. This one fetches stored objects for it, so that the
task's `env` cannot change how the cluster is reached, and the task's imports meet none of the client's.
"""

import json
import math
import signal
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from towline.client import addresses, item_records
from towline.client.addresses import Address
from towline.client.recorded_inputs import RecordedInputs
from towline.client.run import Run
from towline.data import encoded
from towline.errors import NotFound, TowlineError
from towline.executors.command import describe_exit
from towline.graph import Vertex
from towline.protocol import limits, open_items, wire
from towline.protocol.references import BadReference
from towline.resources.dispatch import DispatchPhase
from towline.resources.node import Error, NodePhase, NodeStatus
from towline.resources.task import Invocation
from towline.text import one_line, say

Fetch = Callable[[str], Path]


def debug(run: Run[Any], task: str, index: int | None) -> int:
    """Returns the exit status: 0 if the task succeeded, 1 if it failed, and 2 if it could not start."""
    address = addresses.resolve(run, task, index)
    with run.fetching() as fetch:
        inputs = RecordedInputs(run, fetch)
        vertex, status = inputs.vertex(address.task), inputs.status(address.task)
        _check_runnable(inputs, vertex, status)
        address = _with_index(address, vertex, status)
        try:
            messages: list[wire.ToWorker] = [_dispatch(run, inputs), *_task(run, inputs, address, fetch)]
        except BadReference as error:
            raise TowlineError(f"the items of task {address.task!r} cannot be worked out: {error}") from None
        say(one_line(f"running {address} of {run.name} on this machine"))
        for difference in _differences(inputs, vertex):
            say(one_line(f"note: {difference}"))
        if below := run.failure_below(address):
            child, cause = below
            inner = f"{child.name}/{Address(cause.task or '', cause.index)}"
            say(one_line(f"note: it failed in the workflow that it returned; for that, debug {inner!r}"))
        return _run(messages, fetch)


def _check_runnable(inputs: RecordedInputs, vertex: Vertex, status: NodeStatus) -> None:
    task = vertex.task
    if task.only_waits or vertex.notification or not (task.call or task.command):
        raise TowlineError(f"task {task.name!r} has no code of its own to run")
    for parent in (*vertex.inputs, *(each.parent for each in vertex.files.values())):
        if parent is None or parent == vertex.each or inputs.graph.vertex(parent).task.service:
            continue
        found = inputs.parent_status(parent)
        if not (found.is_good or (found.phase.terminal and task.run_if != "succeeded")):
            name = inputs.graph.vertex(parent).task.name
            raise TowlineError(f"task {task.name!r} has no recorded inputs: {name!r} is {found.phase}")
    if task.has_items and status.items is None:
        raise TowlineError(f"task {task.name!r} has no recorded items: it is {status.phase}")


def _with_index(address: Address, vertex: Vertex, status: NodeStatus) -> Address:
    if vertex.task.has_items and address.index is None:
        if status.error is None or status.error.index is None:
            raise TowlineError(
                f"task {address.task!r} has items; choose one, as in {str(Address(address.task, 0))!r}"
            )
        address = Address(address.task, status.error.index)
    address.check_index(status)
    return address


def _differences(inputs: RecordedInputs, vertex: Vertex) -> Iterator[str]:
    task, graph = vertex.task, inputs.graph
    if task.image:
        yield f"it uses this machine's programs and packages, and not the image {task.image}"
    if task.executor and task.executor.use != "default":
        yield f"it is called directly, and not through its executor {task.executor.use!r}"
    if any(step.per != "process" for step in graph.spec.setup):
        yield "setup steps for a worker or a host are left out"
    if task.timeout:
        yield "its timeout does not apply; Ctrl-C opens pdb where it is"
    if task.gang:
        yield "the other members of its gang do not run"
    if vertex.urls:
        yield "its input URLs are fetched as they are now"
    if task.publish:
        yield "its outputs are not published"
    for parent in (graph.vertex(each).task for each in vertex.parents):
        if parent.service:
            yield f"the service {parent.name!r} is not started"


def _as_json(trees: dict[str, Any]) -> dict[str, str]:
    return {name: json.dumps(tree) for name, tree in trees.items()}


def _invocation(given: Invocation) -> wire.Invocation:
    command = json.dumps(given.command) if given.command else None
    return wire.Invocation(given.call, json.dumps(given.args), _as_json(given.keywords()), command)


def _dispatch(run: Run[Any], inputs: RecordedInputs) -> wire.DefineDispatch:
    spec = inputs.graph.spec
    bundle = run.bytes_of(spec.bundle.digest, spec.bundle.data) if spec.bundle else None
    return wire.DefineDispatch(
        run.snapshot.uid,
        run.name,
        run.namespace,
        wire.Code(run.snapshot.uid, spec.source, bundle_data=bundle, functions=spec.functions),
        _as_json(spec.parameters),
        setup=[wire.SetupStep(_invocation(step), step.per) for step in spec.setup if step.per == "process"],
        scheduled_time=spec.scheduled_time,
    )


def _task(
    run: Run[Any], inputs: RecordedInputs, address: Address, fetch: Fetch
) -> tuple[wire.DefineTask, wire.Assign]:
    vertex, status, uid = inputs.vertex(address.task), inputs.status(address.task), run.snapshot.uid
    task, index, record = vertex.task, address.index, address.record_in(run, status)
    parents = (inputs.graph.vertex(each).task.name for each in vertex.inputs)
    definition = wire.DefineTask(
        uid,
        vertex.id,
        task.name,
        _invocation(task),
        parse=task.parse,
        env=_as_json(task.env),
        inputs={name: inputs.status(name).result or encoded.NULL for name in parents},
        outputs=task.outputs,
        stdout=task.stdout,
        urls=_as_json(vertex.urls),
        local_files=vertex.local_files or {},
        failures=None if task.run_if == "succeeded" else _failures(run, inputs, status, fetch),
    )
    # An id of its own, so that its `resource_name` is not that of an attempt which may still run.
    assign = wire.Assign("debug", uid, vertex.id, record.attempt if record else 1, index)
    followed = None
    if index is not None and vertex.each is not None:
        if not ((followed := inputs.followed(vertex, index)) and followed.is_good):
            raise TowlineError(f"{address} has no recorded input: the item that it follows did not succeed")
        assign.item = followed.result
    elif index is not None and vertex.is_open:
        assign.item = _added_item(address, status, fetch)
    elif task.for_each is not None:
        definition.items = None if (tree := inputs.sequence(vertex)) is None else encoded.dumps(tree)
    elif index is not None and status.items:
        assign.rank = wire.Rank(index, 0, status.items.total)
    for path, (parent, name) in vertex.files.items():
        source = (
            None if parent is None else followed if parent == vertex.each else inputs.parent_status(parent)
        )
        definition.files[path] = (source.files or {}).get(name, encoded.NULL) if source else name
    return definition, assign


def _added_item(address: Address, status: NodeStatus, fetch: Fetch) -> str:
    assert status.items and address.index is not None
    digest = status.items.batch
    while digest:
        batch = open_items.read_batch(fetch(digest).read_bytes())
        if batch.start <= address.index:
            return batch.items[address.index - batch.start].value
        digest = batch.previous
    raise NotFound(f"the store has no record of {address}")


def _failures(run: Run[Any], inputs: RecordedInputs, own: NodeStatus, fetch: Fetch) -> str:
    """For the metadata of a `runIf` task: what had failed when it started, in that order."""
    statuses = [inputs.status(each.task.name) for each in inputs.graph.tasks if not each.notification]
    errors = []
    for status in sorted(statuses, key=lambda each: each.finished_at or 0):
        is_earlier = status is not own and (status.finished_at or 0) <= (own.started_at or math.inf)
        if status.error and status.phase.terminal and not status.is_good and is_earlier:
            records = item_records.records(status, fetch, item_records.warn)
            of_items = {
                at: each.error for at, each in records if each.error and each.phase is NodePhase.FAILED
            }
            found = of_items | {status.error.index: status.error}
            errors += sorted(found.values(), key=lambda each: -1 if each.index is None else each.index)
    ending = run.snapshot.status
    if ending.error and not ending.error.task:
        errors.append(ending.error)
    if ending.phase is DispatchPhase.CANCELLED:
        errors.append(Error(reason="Cancelled", message="the Dispatch was cancelled"))
    fields = ("task", "index", "reason", "message")
    return json.dumps(
        [{name: getattr(each, name) for name in fields} for each in errors[: limits.FAILURES_SHOWN]]
    )


def _run(messages: list[wire.ToWorker], fetch: Fetch) -> int:
    ours, theirs = socket.socketpair()
    # Ctrl-C is for the task and the debugger. A handler, unlike SIG_IGN, is not inherited.
    handler = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        with ours, tempfile.TemporaryDirectory(prefix="towline-debug-", ignore_cleanup_errors=True) as folder:
            Path(folder, "messages").write_bytes(wire.encode(messages))
            command = [sys.executable, "-u", "-P", "-m", "towline_worker.execution.debugging"]
            with theirs:
                process = subprocess.Popen(
                    [*command, folder, str(theirs.fileno())], pass_fds=[theirs.fileno()]
                )
            try:
                with suppress(ConnectionError):
                    _answer(ours, fetch)
                status = process.wait()
            finally:
                process.kill()
    finally:
        signal.signal(signal.SIGINT, handler)
    if status not in (0, 1, 2):
        say(f"its process {describe_exit(status)}")
        return 1
    return status


def _answer(channel: socket.socket, fetch: Fetch) -> None:
    """Serve the process's questions as a worker's agent would. Counters start from zero."""
    counters = Counter[str]()
    with channel.makefile("rb") as lines:
        for question in (each for each in map(json.loads, lines) if "question" in each):
            answer = {"question": question["question"]}
            if "count" in question:
                answer["value"] = counters[key := repr(question["count"])]
                counters[key] += 1
            else:
                try:
                    answer["value"] = str(fetch(question["fetch"]))
                except TowlineError as error:
                    answer["error"] = str(error)
            channel.sendall(f"{json.dumps(answer)}\n".encode())
