"""The messages between the agent and a runner: lines of JSON over a socket pair.

The agent sends an `Order`. The runner replies with `Report`s: any number of questions, each of which gets an
`Answer`, and finally `done`. Values stay encoded, so the agent never loads what user code has made.

A `batch` also uses a second socket pair, from which the runner takes a token for each task and to which it
writes a `BatchResult`. The batch's `done` is that of the last task that ran.
"""

import signal
from typing import Any, Literal, NotRequired, TypedDict

CLOSING = ".closing"  # suffix of a file that tells the span exporter to flush and exit
STACK_SIGNAL = signal.SIGURG  # by default it is ignored, so it is harmless if a task removes the handler
MEASURED_SECONDS = 0.005  # the usage of an attempt that succeeds sooner is not reported
DEVICES_VARIABLE = "CUDA_VISIBLE_DEVICES"
# With this, glibc's malloc asks for transparent huge pages, as NumPy does. Faulting in a large `bytes` or
# `str` in small pages takes several times as long as filling it.
TUNABLES_VARIABLE, HUGE_PAGES = "GLIBC_TUNABLES", "glibc.malloc.hugetlb=0x1"

# A struct of `towline.protocol.wire`, without the fields that have their default value.
WireDict = dict[str, Any]
Frames = list[tuple[str, int, str]]  # the file, line and function of each, the outermost first
BatchResult = tuple[float, float, str]  # when the function was called, when the task ended, and its result


class Code(TypedDict):
    id: str
    source: str | None
    directory: str | None  # the unpacked bundle
    functions: dict[str, str]
    problem: str | None  # why the code cannot be loaded: the image has no usable Python


class Tracing(TypedDict):
    variables: dict[str, str]  # to add to the environment
    spool: str  # the file where the spans of a task's own code go


class OwnerInfo(TypedDict):
    """The Dispatch that the following orders belong to or, with no `dispatch`, the pool."""

    dispatch: str | None
    trace: str
    sampled: bool
    tracing: Tracing | None
    name: str | None
    namespace: str | None
    scheduled_time: str | None
    worker: str
    host: str | None
    local_store: bool  # results enter the store as hard links
    parameters: dict[str, str]
    code: Code


class Urls(TypedDict):
    inputs: dict[str, str]  # by path
    publish: dict[str, str]  # by the name of an output


class Order(TypedDict, total=False):
    """A request to a runner, with one of `ping`, `steps`, `assign` and `batch`.

    The runner keeps `devices`, `owner` and `task` for later orders.
    """

    ping: bool
    devices: str
    environment: str  # JSON: the `env` of all the tasks that this process will serve
    owner: OwnerInfo
    directory: str  # the working directory
    steps: list[Any]  # wire.Invocation
    task: Any  # wire.DefineTask
    assign: Any  # wire.Assign
    batch: list["Order"]
    outbox: str  # where the objects of the result go
    keep: bool  # leave the working directory for the agent to remove
    secrets: dict[str, str]  # by "NAME/KEY"
    port: int  # of a service
    resolve_env: bool  # only work out the task's `env`, and give it as the result
    resolve_urls: bool  # only work out the task's `Urls`, and give them as the result
    fetched: dict[str, str]  # the agent's copy of each URL input, by its path in the working directory
    uploaded: dict[str, str]  # likewise, the encoded value of each input whose reference names a local file
    probe: list[str]  # only run this command, as the task would be run
    clean_up: Literal["teardown", "cancel"]  # only tear down the executor of a process that died


class Failure(TypedDict):
    reason: str
    message: str
    traceback: str | None
    exception: str | None
    item: NotRequired[str]


class Done(TypedDict, total=False):
    """The runner's final reply to an order."""

    result: str
    parts: dict[str, str]
    files: dict[str, str]
    child: str
    objects: list[str]
    failure: Failure
    called: float  # when the function was called, after its inputs were loaded
    stages: dict[str, float]  # the seconds of "setup", "teardown" and "store"
    usage: tuple[float, int]  # CPU seconds, and peak bytes or 0
    ignored_index: bool
    killed: bool  # the command ended by SIGKILL
    must_exit: bool  # this process must serve no other task
    has_children: bool  # setup steps left processes running


class Report(TypedDict, total=False):
    done: Done
    question: int
    fetch: str  # a digest; the answer is the path of a file
    prefetch: list[str]  # digests that will be fetched next; this gets no answer
    count: tuple[str, Literal["dispatch", "host", "worker"]]


class Answer(TypedDict):
    question: int
    value: NotRequired[Any]
    error: NotRequired[str]
