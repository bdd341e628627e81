"""What an agent and its runners say to each other: lines of JSON, over a socket pair.

The agent sends an `Order`. The runner asks any number of questions, each of which gets an `Answer`, and ends
with `done`. Values stay encoded on the way, so the agent never loads what user code has made.

A `batch` has a second socket pair, from which the runner takes a turn for each task, and in which it leaves
a `Brief` for each. Its `done` is that of the last task that ran.
"""

from typing import Any, Literal, NotRequired, TypedDict

CLOSING = ".closing"  # a file beside the spool of spans: the exporter is to send what is left, and exit
DEVICES_VARIABLE = "CUDA_VISIBLE_DEVICES"

# A struct of `towline.wire`, without the fields that have their default value.
Wire = dict[str, Any]
Brief = tuple[float, float, str]  # when the function was called, when the task ended, and its result


class Code(TypedDict):
    id: str
    source: str | None
    directory: str | None  # the unpacked bundle
    functions: dict[str, str]
    problem: str | None  # why none of it may be loaded: the image has no Python for it


class Tracing(TypedDict):
    variables: dict[str, str]  # to add to the environment
    spool: str  # the file where the spans of a task's own code go


class Scope(TypedDict):
    """The Dispatch that the following orders belong to or, with no `dispatch`, the pool."""

    dispatch: str | None
    trace: str
    sampled: bool
    tracing: Tracing | None
    name: str | None
    namespace: str | None
    worker: str
    host: str | None
    parameters: dict[str, str]
    code: Code


class Order(TypedDict, total=False):
    """One of `ping`, `steps`, `assign` and `batch` is set. `devices`, `scope` and `task` are remembered."""

    ping: bool
    devices: str
    environment: str  # JSON: the `env` of all the tasks that this process will serve
    scope: Scope
    directory: str  # to work in
    steps: list[Any]  # wire.Invocation
    task: Any  # wire.DefineTask
    assign: Any  # wire.Assign
    batch: list["Order"]
    outbox: str  # where the objects of the result go
    keep: bool  # leave the working directory for the agent to remove
    secrets: dict[str, str]  # by "NAME/KEY"
    port: int  # of a service
    resolve_env: bool  # only work out the task's `env`, and give it as the result
    probe: list[str]  # only run this command, as the task would be run
    clean_up: Literal["teardown", "cancel"]  # the attempt's process died: only end its executor's lifecycle


class Failure(TypedDict):
    reason: str
    message: str
    traceback: str | None
    exception: str | None


class Done(TypedDict, total=False):
    result: str
    parts: dict[str, str]
    files: dict[str, str]
    child: str
    objects: list[str]
    failure: Failure
    called: float  # when loading was over
    stages: dict[str, float]  # the seconds of "setup", "teardown" and "store"
    ignored_index: bool
    killed: bool  # the command ended by SIGKILL
    spent: bool  # this process must serve no other task
    has_children: bool  # setup steps left processes running


class Report(TypedDict, total=False):
    done: Done
    question: int
    fetch: str  # a digest; the answer is the path of a file
    prefetch: list[str]  # no question: these will be asked for next
    count: tuple[str, Literal["dispatch", "host", "worker"]]


class Answer(TypedDict):
    question: int
    value: NotRequired[Any]
    error: NotRequired[str]
