"""What a shell tells the core. Events that describe an object may be repeated."""

from typing import Any, Literal, NamedTuple

from msgspec import Struct

from towline.graph import Graph
from towline.graph.templates import Templates, Use
from towline.protocol import wire
from towline.protocol.open_items import Item
from towline.resources.node import NodeStatus, Record

DAMAGED = "damaged"  # in place of the key of an earlier outcome whose objects cannot be read


class Key(NamedTuple):
    """Names a pool or a worker."""

    namespace: str
    name: str


class Taint(NamedTuple):
    key: str
    value: str = ""
    effect: str = "NoSchedule"


class PodGroup(NamedTuple):
    """Workers that were created together for a gang. A queue such as Kueue admits all of them or none."""

    name: str
    size: int


class DispatchRef(NamedTuple):
    namespace: str
    name: str
    uid: str
    root: str = ""  # `spec.parent.root`; `DispatchSeen` fills it in


class ScheduleRef(NamedTuple):
    namespace: str
    name: str
    uid: str


class StoredNode(Struct):
    """A Node as it was read. `version` is what the next write must replace."""

    node_id: int
    status: NodeStatus
    version: str
    spec: dict[str, Any] = {}
    name: str = ""  # of the object
    items: dict[int, Record] = {}  # the engine reads these from the store
    results: dict[int, str] = {}  # of further items, that simply succeeded
    unfinished: dict[int, Item] = {}  # of an open forEach, in order


class DispatchSeen(Struct):
    """A Dispatch exists, finished or not. After the first time, only the mutable fields are read."""

    dispatch: DispatchRef
    spec: dict[str, Any]
    status: dict[str, Any] | None = None
    created: float = 0.0

    def __post_init__(self) -> None:
        self.dispatch = self.dispatch._replace(root=(self.spec.get("parent") or {}).get("root", ""))


class DispatchDeleted(Struct):
    uid: str


class DispatchHeld(Struct):
    """A Dispatch cannot be loaded until a template is there."""

    uid: str
    reason: str


class LoadedTemplates(NamedTuple):
    digest: str  # of the object that holds them, which is in the store
    uses: tuple[Use, ...]  # by the Dispatch itself
    by_name: Templates


class DispatchLoaded(Struct):
    """Answers `LoadDispatch`."""

    uid: str
    nodes: list[StoredNode] = []
    objects: dict[str, bytes] = {}
    error: str | None = None
    applied: "list[NodeSeen] | None" = None  # all that there will be
    templates: LoadedTemplates | None = None
    previous: list[tuple[str, StoredNode]] = []  # of `retryOf`, each with its Dispatch


class NodeSeen(Struct):
    """An unfinished Node that a user has applied or edited. With no `uid`, no Dispatch has taken it yet."""

    node: Key
    spec: dict[str, Any]
    version: str
    uid: str | None = None


class NodeDeleted(Struct):
    """The Node of an approval that was waiting is no longer among the unfinished ones."""

    uid: str
    task: str


class CompiledSpec(Struct):
    graph: Graph
    yaml_warning: str | None  # about a boolean that may have been meant as text


class GraphCompiled(Struct):
    """Answers `CompileGraph`."""

    uid: str
    result: CompiledSpec | str  # or what is wrong with the spec


class AppliedListed(Struct):
    """Answers `ListApplied`, after a `NodeSeen` for each Node found."""

    uid: str
    closing: bool


class ItemsAdded(Struct):
    """Items for an open forEach, the first of which has the index `start`. It may be repeated."""

    uid: str
    task: str
    start: int
    items: list[Item]


class ItemsCancelled(Struct):
    """A client no longer wants these items of an open forEach, unless they have started."""

    uid: str
    task: str
    indexes: list[int]


class ClientSeen(Struct):
    """The holder of a Dispatch's `clientToken` has made a request."""

    uid: str


NO_PATHS = "none"  # the fingerprint of a job that takes no Path


class Finding(NamedTuple):
    record: Record | None = None  # from the cache; the objects that it names are now the Dispatch's own
    fingerprint: str | None = None  # a digest of the state of the files at the job's Paths, if that is known
    reason: str | None = None  # for the hit or the miss
    ahead: dict[int, str | None] | None = None  # the fingerprints of later items


class LookedUp(Struct):
    """Answers `LookUp`."""

    uid: str
    node_id: int
    index: int | None
    finding: Finding


class ChildRefused(Struct):
    """A `CreateChild` has failed. If it is "unavailable", the child may exist all the same."""

    parent: str
    name: str
    reason: str
    kind: Literal["invalid", "forbidden", "unavailable"] = "invalid"


class RequestFailing(Struct):
    """A command keeps failing, and is tried again. With no `reason`, it has succeeded at last."""

    subject: DispatchRef | Key
    request: str  # completes "the operator cannot ..."
    reason: str | None
    about_worker: bool = False  # else a `Key` is a pool's


class Archived(Struct):
    uid: str


class PoolSeen(Struct):
    pool: Key
    spec: dict[str, Any]
    implied: bool = False  # by its tasks: it allows any secret, and is requested again when more join


class PoolDeleted(Struct):
    pool: Key


class HostsSeen(Struct):
    """All hosts that take pods, with their labels. Never sent if the operator may not read them."""

    hosts: dict[str, dict[str, str]]
    taints: dict[str, tuple[Taint, ...]] = {}  # by host; a cordon is one too
    deleting: frozenset[str] = frozenset()


class WorkerSeen(Struct):
    """A worker's pod exists and has not ended."""

    worker: Key
    pool: str
    revision: str  # as given in `CreateWorker`
    dedicated: bool = False
    host: str | None = None  # None until it is scheduled
    labels: dict[str, str] = {}
    admitted: bool = False  # an operator has let it connect, so it may hold work
    protected: bool = False  # as set by `ProtectWorker`
    terminating: bool = False
    problem: str | None = None  # why it cannot start, such as "ImagePullBackOff: ..."
    created: float | None = None
    image: str | None = None  # as given in `CreateWorker`
    group: PodGroup | None = None  # likewise
    gated: bool = False  # a scheduling gate holds it


class WorkerEnded(Struct):
    """A worker's pod has ended, has vanished, or could not be created."""

    worker: Key
    reason: str
    out_of_memory: bool = False
    over_quota: bool = False  # a full ResourceQuota refused it


class WorkerSaid(Struct):
    """Messages from a worker. A `Hello` marks a new connection."""

    worker: Key
    messages: list[wire.FromWorker]


class WorkerDisconnected(Struct):
    worker: Key
    silent_for: float = 0.0


class Accepting(Struct):
    """Whether workers could connect now. Silence counts against them only while they could."""

    accepting: bool


class NodeWritten(Struct):
    uid: str
    node_id: int
    version: str


class NodeConflict(Struct):
    """A write met something other than it expected: `found`, or no Node at all."""

    uid: str
    node_id: int
    found: StoredNode | None


class DispatchWritten(Struct):
    uid: str


class WriteFailed(Struct):
    """A write of a Node or, with no id, of the Dispatch failed. It may have been applied all the same."""

    uid: str
    node_id: int | None
    reason: str


class Recovered(Struct):
    """All that existed at start-up has been reported and loaded. Workers may connect from now on."""


Event = (
    DispatchSeen
    | DispatchDeleted
    | DispatchHeld
    | DispatchLoaded
    | GraphCompiled
    | NodeSeen
    | NodeDeleted
    | AppliedListed
    | ItemsAdded
    | ItemsCancelled
    | ClientSeen
    | LookedUp
    | ChildRefused
    | RequestFailing
    | Archived
    | PoolSeen
    | PoolDeleted
    | HostsSeen
    | WorkerSeen
    | WorkerEnded
    | WorkerSaid
    | WorkerDisconnected
    | Accepting
    | NodeWritten
    | NodeConflict
    | DispatchWritten
    | WriteFailed
    | Recovered
)
