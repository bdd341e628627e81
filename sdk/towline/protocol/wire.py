"""The protocol between the operator and a worker: MessagePack over one WebSocket.

A binary frame holds a list of messages, which are handled in order. The worker opens with `Hello` and the
operator answers `Welcome`. `Hello` states all that the worker holds, so nothing that was in flight on an
earlier connection is sent again, and nothing more is read from that connection.

Fields typed `Value` are encoded values (see `towline.data.encoded`). Fields typed `Template` are JSON text
with references still in it (see `towline.protocol.references`).
"""

from typing import Literal

import msgspec

PROTOCOL = 2
OLDEST_PROTOCOL = 1  # the operator speaks each from this one on, and a worker only the latest that it knows
URLS_PROTOCOL = 2  # the first with `DefineTask.urls`, `publish` and `webhook`, and `Assign.reusable`
TEMPLATES_PROTOCOL = 2  # the first with `scheduled_time`, and with the modules that start a template
OPEN_ITEMS_PROTOCOL = 2  # the first whose runner knows `names.EXECUTOR_CALL`
STACKS_PROTOCOL = 2  # the first with `AskStacks`

LINK_ROUTE = "/v1/link"
LOCATE_ROUTE = "/v1/locate"
HEALTH_ROUTE = "/healthz"  # open to all, so that a client can try its way to the operator
TOKEN_AUDIENCE = "towline.dev/worker"
HEARTBEAT_SECONDS = 5.0  # both ends ping this often, and hang up when no answer comes

# A worker's environment.
URL_VARIABLE = "TOWLINE_OPERATOR_URL"
TOKEN_FILE_VARIABLE = "TOWLINE_TOKEN_FILE"  # sent as a bearer token; read again for every use
WORKER_VARIABLE = "TOWLINE_WORKER"
HOST_VARIABLE = "TOWLINE_HOST"
ADDRESS_VARIABLE = "TOWLINE_ADDRESS"  # the IP address at which other workers reach it
SLOTS_VARIABLE = "TOWLINE_SLOTS"
SCRATCH_VARIABLE = "TOWLINE_SCRATCH"  # a directory for working directories, code and the cache
GPUS_VARIABLE = "TOWLINE_GPUS"  # how many it has
CACHE_BYTES_VARIABLE = "TOWLINE_CACHE_BYTES"
DISK_BYTES_VARIABLE = "TOWLINE_DISK_BYTES"  # its limit of ephemeral storage, as admitted; 0 if unknown
SECRETS_VARIABLE = "TOWLINE_SECRETS"  # a directory of NAME/KEY files; unset, `$secret` reads the variable KEY
PARENT_VARIABLE = "TOWLINE_WATCH_STDIN"  # if set, the worker stops its tasks and exits when stdin closes
# If set, it serves one local run after another. A byte on stdin ends the processes that the last has used.
REUSED_VARIABLE = "TOWLINE_REUSED"

UNDELIVERABLE = "Undeliverable"  # a `Failure.reason`

Value = str
Template = str
Path = tuple[str | int, ...]


class Struct(msgspec.Struct, omit_defaults=True, gc=False):
    """Unknown fields are ignored, so a later version may add some."""


class Message(Struct, tag=True, tag_field="_"):
    pass


class Code(Struct):
    """Where functions come from. A process serves only tasks whose code has the same `id`."""

    id: str
    source: str | None = None
    bundle: str | None = None  # the digest of a zip archive
    bundle_data: bytes | None = None  # its bytes, if they are not in the store
    functions: dict[str, Value] = {}


class Invocation(Struct):
    call: str | None = None
    args: Template = "[]"
    kwargs: dict[str, Template] = {}
    command: Template | None = None


class SetupStep(Struct):
    invocation: Invocation
    per: Literal["process", "worker", "host"]


class Failure(Struct):
    """`reason` is one of these:

    Exception      the task or its executor raised
    CommandFailed  a command could not start, exited with an error, or printed what cannot be parsed
    CodeError      the function or the executor could not be loaded
    BadInput       an argument could not be resolved or decoded
    BadResult      the result could not be encoded or stored
    MissingOutput  a declared output is not there, or leads out of the working directory
    NotReady       a service did not become ready in time
    SetupFailed    a `process` setup step failed
    Undeliverable  a notification cannot be posted, and a retry would not help
    Timeout, Cancelled, Crashed, OutOfMemory
    """

    reason: str
    message: str
    traceback: str | None = None
    exception: Value | None = None
    workdir: Value | None = None
    item: str | None = None  # the repr of its item's value


class Outcome(Struct):
    """How an attempt ended. All that it names, and its output, is in the store already."""

    started: float
    ended: float
    result: Value | None = None
    parts: dict[str, Value] = {}  # by `references.path_key`; a path that leads nowhere is left out
    files: dict[str, Value] = {}
    child: Value | None = None  # in place of a result: the spec of a workflow that the task returned
    failure: Failure | None = None
    fetch_seconds: float = 0.0  # spent starting a process and loading code and inputs
    shared: bool = False  # OutOfMemory: whether another task was running on the worker
    setup_seconds: float = 0.0  # of the executor
    teardown_seconds: float = 0.0
    store_seconds: float = 0.0  # spent putting the result, files and output in the store
    ignored_index: bool = False  # answers `watch_index`: the item's code never looked at its index
    versions: str | None = None  # of a task with `urls` or `publish`: a digest of its inputs' versions
    reused_from: str | None = None  # the `source` of the `Reusable` that this repeats
    cpu_seconds: float | None = None  # with the processes that it started; None if it was not measured
    peak_memory: int = 0  # bytes; 0 if unknown


class Holding(Struct):
    """An assignment that a worker holds: queued, running (`started`) or finished (`outcome`)."""

    id: str
    dispatch: str
    node: int
    attempt: int
    index: int | None = None
    teardown: bool = False
    started: float | None = None
    outcome: Outcome | None = None
    address: str | None = None  # of a service that is ready


# From the operator


class Welcome(Message):
    """A worker hangs up on an epoch below the highest that it has seen, and exits on another protocol."""

    epoch: int
    protocol: int


class DefineDispatch(Message):
    """Comes before the first use of a Dispatch on each connection."""

    dispatch: str  # its UID
    name: str
    namespace: str
    code: Code
    parameters: dict[str, Template] = {}
    root: str = ""  # of a child Dispatch: the UID of the topmost one
    setup: list[SetupStep] = []  # each process runs the `process` steps before its first task
    trace: str = ""  # its id; if empty, it is derived from `root` or the UID
    sampled: bool = True
    otel: dict[str, str] = {}  # the operator's `OTEL_*` variables; the worker's own win
    scheduled_time: str | None = None


class Service(Struct):
    """A worker gives every attempt of one service the same port."""

    ready_timeout: float
    port: int | None = None
    http_path: str | None = None
    command: list[str] | None = None


class Webhook(Struct):
    """The URL is in the worker's environment `variable`, or else is the one secret of the task's `env`."""

    body: str  # JSON
    variable: str | None = None


class DefineTask(Message):
    """Comes before the first assignment of a task with items, and before every assignment of any other.

    It may come again with other inputs, which hold for the assignments that follow.
    """

    dispatch: str
    node: int
    name: str
    invocation: Invocation
    parse: Literal["json", "lines"] | None = None
    env: dict[str, Template] = {}
    inputs: dict[str, Value] = {}  # the results that `$from` names
    items: Value | None = None  # the sequence that `$item` walks; None if an item's value is its index
    # From protocol 2 on, `items` may also be {"zip": [SEQUENCE, ...]} or {"product": [SEQUENCE, ...]}.
    executor: str | None = None
    executor_options: str = "{}"  # JSON
    timeout: float | None = None
    fresh_process: bool = False
    gpus: int = 0
    files: dict[str, Value] = {}  # to stage, by path; a list becomes a directory with entries 0, 1, ...
    outputs: dict[str, str] = {}  # paths, by name
    stdout: str | None = None
    urls: dict[str, Template] = {}  # to fetch and stage, by path
    local_files: dict[str, Value] = {}  # what those that resolve to a `file:` URL stand for
    publish: dict[str, Template] = {}  # URLs, by the name of an output
    webhook: Webhook | None = None  # post this, in place of the invocation and with no setup
    keep_workdir: bool = False  # after a failure
    service: Service | None = None
    failures: str | None = None  # JSON, for the metadata of a `runIf` task: [{task, index, reason, message}]
    parts: list[Path] = []  # report these parts of the result
    splits: list[Path] = []  # a forEach walks these parts (the empty path is the whole): encode item by item
    # A worker may pass over these three, which costs only misses in the cache.
    picks: list[Path] = []  # cached tasks use these parts of the result: note the identity of each
    by_item: bool = False  # a cached task walks one of `splits`: note the identity of each item
    watch_index: bool = False  # set `Outcome.ignored_index` if that is true


class Rank(Struct):
    rank: int
    local_rank: int
    size: int
    leader: str | None = None  # in a gang, "IP:PORT" for rank 0 to listen on


class Teardown(Struct):
    """The lost attempt whose metadata an executor's `teardown` is to get."""

    assignment: str
    attempt: int
    worker: str
    host: str | None = None


class Reusable(Struct):
    """An earlier outcome. If the inputs still have these versions, the worker publishes and reports it."""

    source: str  # the Dispatch that ran it
    versions: str | None
    result: Value
    parts: dict[str, Value] = {}
    files: dict[str, Value] = {}


class Assign(Message):
    """Start this when a slot is free, in the order of arrival."""

    id: str
    dispatch: str
    node: int
    attempt: int
    index: int | None = None  # with `rank`, this is the rank, and the metadata's `index` is None
    rank: Rank | None = None
    teardown: Teardown | None = None  # run only the executor's teardown, with a null result
    parts: list[Path] = []  # report these parts too
    item: Value | None = None  # with `$each` or an open forEach, the item's value
    files: dict[str, Value] = {}  # stage these too
    brief: bool = False  # batchable: it may start in a batch, and finish with no `Started`
    untraced: bool = False  # an item that the trace's sample leaves out
    reusable: list[Reusable] = []


class Revoke(Message):
    """Give up those that have not started. Each id comes back in `Released` or in `Kept`."""

    ids: list[str]


class Cancel(Message):
    """Stop these. One that had not started comes back in `Released`; any other ends in `Finished`."""

    ids: list[str]


class Recorded(Message):
    """The operator has stored these outcomes, so the worker may forget them."""

    ids: list[str]


class Forget(Message):
    """No more assignments follow for this task with items or, with no node, for this Dispatch."""

    dispatch: str
    node: int | None = None


class Cordon(Message):
    """Release all that has not started, take nothing more, and say `Empty` once nothing is held."""


class Prepare(Message):
    """Run the setup steps of a Dispatch or, with none named, those given here for the pool.

    The pool's `process` steps run in every process of the worker, before those of a Dispatch.
    """

    dispatch: str | None = None
    host_steps: bool = False  # whether this worker runs the `host` steps
    code: Code | None = None
    steps: list[SetupStep] = []
    requirements: list[str] = []  # for pip, before the pool's steps


class Counted(Message):
    request: str
    value: int = 0
    error: str | None = None


class Dismiss(Message):
    """The worker was given up as lost: it kills its tasks and exits."""

    reason: str


class AskStacks(Message):
    """Asks where the attempts of a Dispatch are: all, those of a task, or that of one item."""

    request: int
    dispatch: str
    task: str | None = None
    index: int | None = None


# From a worker

POOL_SETUP = ""  # stands in place of a Dispatch's UID for the setup of the pool


class Hello(Message):
    protocol: int
    slots: int
    epoch: int = 0  # the highest that it has seen
    address: str = ""
    capacity: dict[str, float] = {}  # cpu and memory, as measured
    holdings: list[Holding] = []
    cached: list[str] = []
    preparing: list[str] = []  # setups that are under way
    prepared: dict[str, str | None] = {}  # setups that have ended, each with its error
    draining: bool = False  # it was cordoned, or got SIGTERM
    linked_at: float = 0.0  # when an operator first welcomed it
    volume: str = ""  # workers that name the same one take each other's objects as hard links


class Started(Message):
    """Sent before the task's process hears of the task; of a `brief` one, only if it goes on for a while."""

    id: str
    at: float


class Ready(Message):
    """A service can be reached at this "HOST:PORT"."""

    id: str
    address: str


class Finished(Message):
    id: str
    outcome: Outcome


class Released(Message):
    """These never started here, and never will."""

    ids: list[str]


class Kept(Message):
    """These revoked assignments had already started, so the worker keeps them."""

    ids: list[str]


class Draining(Message):
    """After SIGTERM: the worker acts as if cordoned, and exits once it is empty."""


class Empty(Message):
    """A cordoned worker holds no more assignments."""

    pass


class Prepared(Message):
    setup: str
    error: str | None = None


class Cached(Message):
    """The worker's cache has changed."""

    added: list[str] = []
    removed: list[str] = []
    bandwidth: float | None = None  # bytes a second, measured on a download


class Stalled(Message):
    """An attempt waits for the store; with no reason, it goes on again."""

    id: str
    reason: str | None = None


class Count(Message):
    """Asks for a counter's next value. Sent again, with the same `request`, on a new connection."""

    request: str
    dispatch: str
    name: str
    scope: Literal["dispatch", "host"]


class Frame(Struct):
    file: str
    line: int
    function: str
    text: str


class Thread(Struct):
    name: str  # such as "thread MainThread" or "asyncio task Task-1"
    frames: list[Frame]  # the outermost first


class Stack(Struct):
    """Where an attempt or, with no `task`, a setup step is."""

    task: str | None
    index: int | None = None
    attempt: int = 1
    seconds: float = 0.0  # since it started
    note: str | None = None  # such as why it has no threads
    threads: list[Thread] = []
    processes: list[str] = []  # the PID and command line of each that it has started


class Stacks(Message):
    """Answers the `AskStacks` with the same `request`."""

    request: int
    stacks: list[Stack]


ToWorker = (
    Welcome
    | DefineDispatch
    | DefineTask
    | Assign
    | Revoke
    | Cancel
    | Recorded
    | Forget
    | Cordon
    | Prepare
    | Counted
    | Dismiss
    | AskStacks
)
FromWorker = (
    Hello
    | Started
    | Ready
    | Finished
    | Released
    | Kept
    | Draining
    | Empty
    | Prepared
    | Cached
    | Stalled
    | Count
    | Stacks
)


class _Opening(Struct):
    protocol: int = 0


def protocol_of(frame: bytes) -> int:
    """The protocol number in a worker's first frame, or 0. This works for frames of any later protocol."""
    messages = msgspec.msgpack.decode(frame, type=list[_Opening])
    return messages[0].protocol if messages else 0


Outgoing = ToWorker | msgspec.Raw  # the latter is encoded already

encode = msgspec.msgpack.Encoder().encode
decode_to_worker = msgspec.msgpack.Decoder(list[ToWorker]).decode
decode_from_worker = msgspec.msgpack.Decoder(list[FromWorker]).decode
