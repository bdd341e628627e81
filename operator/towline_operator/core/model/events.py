"""What a shell tells the core. Events that describe an object may be repeated."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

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


@dataclass(slots=True)
class StoredNode:
    """A Node as it was read. `version` is what the next write must replace."""

    node_id: int
    status: NodeStatus
    version: str
    spec: dict[str, Any] = field(default_factory=dict)
    name: str = ""  # of the object
    items: dict[int, Record] = field(default_factory=dict)  # the engine reads these from the store
    results: dict[int, str] = field(default_factory=dict)  # of further items, that simply succeeded
    unfinished: dict[int, Item] = field(default_factory=dict)  # of an open forEach, in order


@dataclass(slots=True)
class DispatchSeen:
    """A Dispatch exists, finished or not. After the first time, only the mutable fields are read."""

    dispatch: DispatchRef
    spec: dict[str, Any]
    status: dict[str, Any] | None = None
    created: float = 0.0

    def __post_init__(self) -> None:
        self.dispatch = self.dispatch._replace(root=(self.spec.get("parent") or {}).get("root", ""))


@dataclass(slots=True)
class DispatchDeleted:
    uid: str


@dataclass(slots=True)
class DispatchHeld:
    """A Dispatch cannot be loaded until a template is there."""

    uid: str
    reason: str


class LoadedTemplates(NamedTuple):
    digest: str  # of the object that holds them, which is in the store
    uses: tuple[Use, ...]  # by the Dispatch itself
    by_name: Templates


@dataclass(slots=True)
class DispatchLoaded:
    """Answers `LoadDispatch`."""

    uid: str
    nodes: list[StoredNode] = field(default_factory=list)
    objects: dict[str, bytes] = field(default_factory=dict)
    error: str | None = None
    applied: "list[NodeSeen] | None" = None  # all that there will be
    templates: LoadedTemplates | None = None
    previous: list[tuple[str, StoredNode]] = field(
        default_factory=list
    )  # of `retryOf`, each with its Dispatch


@dataclass(slots=True)
class NodeSeen:
    """An unfinished Node that a user has applied or edited. With no `uid`, no Dispatch has taken it yet."""

    node: Key
    spec: dict[str, Any]
    version: str
    uid: str | None = None


@dataclass(slots=True)
class NodeDeleted:
    """The Node of an approval that was waiting is no longer among the unfinished ones."""

    uid: str
    task: str


@dataclass(slots=True)
class CompiledSpec:
    graph: Graph
    yaml_warning: str | None  # about a boolean that may have been meant as text


@dataclass(slots=True)
class GraphCompiled:
    """Answers `CompileGraph`."""

    uid: str
    result: CompiledSpec | str  # or what is wrong with the spec


@dataclass(slots=True)
class AppliedListed:
    """Answers `ListApplied`, after a `NodeSeen` for each Node found."""

    uid: str
    closing: bool


@dataclass(slots=True)
class ItemsAdded:
    """Items for an open forEach, the first of which has the index `start`. It may be repeated."""

    uid: str
    task: str
    start: int
    items: list[Item]


@dataclass(slots=True)
class ItemsCancelled:
    """A client no longer wants these items of an open forEach, unless they have started."""

    uid: str
    task: str
    indexes: list[int]


@dataclass(slots=True)
class ClientSeen:
    """The holder of a Dispatch's `clientToken` has made a request."""

    uid: str


NO_PATHS = "none"  # the fingerprint of a job that takes no Path


class Finding(NamedTuple):
    record: Record | None = None  # from the cache; the objects that it names are now the Dispatch's own
    fingerprint: str | None = None  # a digest of the state of the files at the job's Paths, if that is known
    reason: str | None = None  # for the hit or the miss
    ahead: dict[int, str | None] | None = None  # the fingerprints of later items


@dataclass(slots=True)
class LookedUp:
    """Answers `LookUp`."""

    uid: str
    node_id: int
    index: int | None
    finding: Finding


@dataclass(slots=True)
class ChildRefused:
    """A `CreateChild` has failed. If it is "unavailable", the child may exist all the same."""

    parent: str
    name: str
    reason: str
    kind: Literal["invalid", "forbidden", "unavailable"] = "invalid"


@dataclass(slots=True)
class RequestFailing:
    """A command keeps failing, and is tried again. With no `reason`, it has succeeded at last."""

    subject: DispatchRef | Key
    request: str  # completes "the operator cannot ..."
    reason: str | None
    about_worker: bool = False  # else a `Key` is a pool's


@dataclass(slots=True)
class Archived:
    uid: str


@dataclass(slots=True)
class PoolSeen:
    pool: Key
    spec: dict[str, Any]
    implied: bool = False  # by its tasks: it allows any secret, and is requested again when more join


@dataclass(slots=True)
class PoolDeleted:
    pool: Key


@dataclass(slots=True)
class HostsSeen:
    """All hosts that take pods, with their labels. Never sent if the operator may not read them."""

    hosts: dict[str, dict[str, str]]
    taints: dict[str, tuple[Taint, ...]] = field(default_factory=dict)  # by host; a cordon is one too
    deleting: frozenset[str] = frozenset()


@dataclass(slots=True)
class WorkerSeen:
    """A worker's pod exists and has not ended."""

    worker: Key
    pool: str
    revision: str  # as given in `CreateWorker`
    dedicated: bool = False
    host: str | None = None  # None until it is scheduled
    labels: dict[str, str] = field(default_factory=dict)
    admitted: bool = False  # an operator has let it connect, so it may hold work
    protected: bool = False  # as set by `ProtectWorker`
    terminating: bool = False
    problem: str | None = None  # why it cannot start, such as "ImagePullBackOff: ..."
    created: float | None = None
    image: str | None = None  # as given in `CreateWorker`
    group: PodGroup | None = None  # likewise
    gated: bool = False  # a scheduling gate holds it


@dataclass(slots=True)
class WorkerEnded:
    """A worker's pod has ended, has vanished, or could not be created."""

    worker: Key
    reason: str
    out_of_memory: bool = False
    over_quota: bool = False  # a full ResourceQuota refused it


@dataclass(slots=True)
class WorkerSaid:
    """Messages from a worker. A `Hello` marks a new connection."""

    worker: Key
    messages: list[wire.FromWorker]


@dataclass(slots=True)
class WorkerDisconnected:
    worker: Key
    silent_for: float = 0.0


@dataclass(slots=True)
class Accepting:
    """Whether workers could connect now. Silence counts against them only while they could."""

    accepting: bool


@dataclass(slots=True)
class NodeWritten:
    uid: str
    node_id: int
    version: str


@dataclass(slots=True)
class NodeConflict:
    """A write met something other than it expected: `found`, or no Node at all."""

    uid: str
    node_id: int
    found: StoredNode | None


@dataclass(slots=True)
class DispatchWritten:
    uid: str


@dataclass(slots=True)
class WriteFailed:
    """A write of a Node or, with no id, of the Dispatch failed. It may have been applied all the same."""

    uid: str
    node_id: int | None
    reason: str


@dataclass(slots=True)
class Recovered:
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
