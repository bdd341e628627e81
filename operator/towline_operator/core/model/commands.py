"""What the core asks a shell to do."""

import hashlib
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from towline.protocol import wire
from towline.protocol.references import Path
from towline.resources.dispatch import Archive, DispatchStatus
from towline.resources.node import NodeStatus, Record, Stages
from towline.resources.pool import WorkerPoolSpec, WorkerPoolStatus
from towline_operator.core.model.events import CompiledSpec, DispatchRef, Key, PodGroup, ScheduleRef


class Send(Struct):
    worker: Key
    messages: list[wire.Outgoing]


class LoadDispatch(Struct):
    """Wait for `uploads`, read `objects` and any Nodes, then answer `DispatchLoaded`."""

    dispatch: DispatchRef
    uploads: list[str]
    objects: list[str]
    resumed: bool  # an earlier operator may have written Nodes
    retry_of: str | None = None  # read that Dispatch's Nodes too, and take over its objects
    closed: bool = False  # it was open and is no more: read the Nodes that wait to join it too
    begun: bool = False  # it was loaded before, by an earlier operator
    spec: dict[str, Any] = {}  # in which to look for templates
    templates: str | None = None  # the object that holds them, if its status names one


class CompileGraph(Struct):
    """Call `compile` where it holds up nothing, and answer `GraphCompiled`. It uses no state of the core."""

    uid: str
    compile: Callable[[], CompiledSpec | str]


class ListApplied(Struct):
    """Report the Nodes that name a Dispatch and are not taken yet, then answer `AppliedListed`."""

    dispatch: DispatchRef
    closing: bool


class RefuseNode(Struct):
    """Fail an applied Node that cannot join the Dispatch that it names."""

    dispatch: DispatchRef
    node: Key
    version: str
    status: NodeStatus


_sorted_json = json.JSONEncoder(sort_keys=True).encode


def digest(*parts: Any) -> str:
    """How the core and the engine make a key of JSON data."""
    return hashlib.sha256(_sorted_json(parts).encode()).hexdigest()[:32]


class ValuePart(NamedTuple):
    """An encoded value, or its part at `path`."""

    value: str
    path: Path = ()


class KeyPart(NamedTuple):
    """One of the things that decide an outcome: fixed text, and the values that go into that."""

    name: str  # as `explain` says it
    text: str
    picks: tuple[ValuePart, ...] = ()


class JobInputs(NamedTuple):
    task: str
    shared: tuple[KeyPart, ...]  # by all the items of its node
    own: tuple[KeyPart, ...]


class LookUp(Struct):
    """Check the files at a job's Paths, look in the namespace's cache, and answer `LookedUp`."""

    dispatch: DispatchRef
    node_id: int
    index: int | None
    inputs: JobInputs
    sees_files: bool
    since: float | None = None  # an older entry will not do; with None, the cache is left alone
    progress: int = 0  # the items that have run of the task that it follows, each of which may write files
    refresh: bool = False  # remove the entry
    released_key: str | None = None  # under which an earlier release may have cached it
    ahead: dict[int, KeyPart] = {}  # later items, whose files to check as well


class CreateChild(Struct):
    """Create a Dispatch unless it exists. The answer is `DispatchSeen` or `ChildRefused`."""

    parent: DispatchRef
    name: str
    spec: str
    inherited: dict[str, Any]  # the parent's code, for a spec that has none
    imposed: dict[str, Any]


class CancelDispatch(Struct):
    dispatch: DispatchRef


class ArchiveDispatch(Struct):
    """Move a finished Dispatch's Nodes to the store, going on from `archive`. The answer is `Archived`."""

    dispatch: DispatchRef
    archive: Archive | None


class DeleteDispatch(Struct):
    dispatch: DispatchRef


class CacheEntry(NamedTuple):
    node_id: int
    inputs: JobInputs
    position: int | None  # of an item whose outcome holds only there
    fingerprint: str  # of the files at its Paths, from before it ran
    is_first: bool  # of its node
    at: float
    expires: float
    record: Record


class WriteNode(Struct):
    """Store `objects`, then create the Node or replace its `version`.

    The answer is `NodeWritten`, `NodeConflict` or `WriteFailed`.
    """

    dispatch: DispatchRef
    node_id: int
    task: str
    status: NodeStatus
    version: str | None
    objects: list[bytes] = []
    applied: tuple[str, dict[str, Any]] | None = None  # the name and spec of a Node that a user applied
    cached: list[CacheEntry] = []  # the engine puts these in the cache first


class WrittenSegment(NamedTuple):
    digest: str
    data: bytes


class ItemsRecorded(Struct):
    """The Node of an open forEach has been written, so its client may have something to hear."""

    uid: str
    task: str
    segment: WrittenSegment | None


class WriteDispatch(Struct):
    """Store `objects`, then replace the status. The answer is `DispatchWritten` or `WriteFailed`."""

    dispatch: DispatchRef
    status: DispatchStatus
    objects: list[bytes] = []


class WritePool(Struct):
    pool: Key
    status: WorkerPoolStatus


class RequestPool(Struct):
    """A task needs a pool that does not exist. The shell creates it if it is one that it provides."""

    pool: Key
    private: tuple[DispatchRef, dict[str, Any]] | None = None  # its owner, and that one's `spec.workers`


class DeletePool(Struct):
    """Remove a private pool."""

    pool: Key


class Location(Struct, frozen=True):
    """Where a new worker must go, beyond what its template says."""

    hosts: frozenset[str] = frozenset()  # one of these, if any
    avoid_hosts: frozenset[str] = frozenset()
    host_labels: tuple[tuple[str, str], ...] = ()


class Spread(NamedTuple):
    """Keeps the workers of a group apart from each other, and from those that their gang has already."""

    scope: str  # "host", or a label of hosts
    apart_from: tuple[str, ...] = ()  # names of workers


class CreateWorker(Struct):
    """Start a worker. If that fails, the answer is `WorkerEnded`."""

    worker: Key
    pool: str
    spec: WorkerPoolSpec
    revision: str
    location: Location = Location()
    dedicated: bool = False  # it has one slot and serves one attempt
    resources: dict[str, float] = {}  # its own if dedicated, else its pool's capacity
    image: str | None = None  # of its task, in place of the template's
    group: PodGroup | None = None
    spread: Spread | None = None


class DeleteWorker(Struct):
    """Remove a worker, at once if it was `lost`. The answer is `WorkerEnded`."""

    worker: Key
    lost: bool = False


class ProtectWorker(Struct):
    """Tell cluster autoscalers whether evicting this worker would cost work."""

    worker: Key
    protected: bool


SHORTEST_STAGE = 0.001  # seconds; a shorter stage of an attempt is neither recorded nor traced

Attributes = tuple[tuple[str, str | int], ...]


class Trace(NamedTuple):
    """The trace that a Dispatch is in."""

    id: str
    parent: str = (
        ""  # the id of the span above its root span: the submitter's, or the attempt that returned it
    )
    sampled: bool = True


class SpanEvent(NamedTuple):
    at: float
    name: str
    attributes: Attributes


class EmitSpan(Struct):
    """A finished span. Spans are named by keys, from which `names.span_id` makes their ids."""

    dispatch: DispatchRef
    trace: Trace
    key: str  # an attempt's is its assignment, and the root's is empty
    parent: str | None  # None for the root
    name: str
    started: float
    ended: float
    shared: Attributes  # those that many spans have in common
    attributes: dict[str, str | int]
    error: str | None = None
    links: tuple[str, ...] = ()
    events: Sequence[SpanEvent] = ()
    left_queue: float | None = None  # only of an attempt, which gets a span for each of its stages
    stages: Stages | None = None


class Notice(Struct):
    """Tell people of something that has happened to a Dispatch, a schedule or a pool. It may be dropped."""

    subject: DispatchRef | ScheduleRef | Key
    reason: str
    message: str
    warning: bool = False
    trace_id: str | None = None


class StepDown(Struct):
    """A later operator has taken over: stop at once."""

    reason: str


Command = (
    Send
    | LoadDispatch
    | CompileGraph
    | ListApplied
    | RefuseNode
    | LookUp
    | CreateChild
    | CancelDispatch
    | ArchiveDispatch
    | DeleteDispatch
    | DeletePool
    | WriteNode
    | ItemsRecorded
    | WriteDispatch
    | WritePool
    | RequestPool
    | CreateWorker
    | DeleteWorker
    | ProtectWorker
    | EmitSpan
    | Notice
    | StepDown
)
