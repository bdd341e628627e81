"""Derives names and ids, so that client, operator and worker compute the same ones independently."""

import functools
import hashlib
import re
import unicodedata

GROUP = "towline.dev"
API_VERSION = f"{GROUP}/v1alpha1"
DEFAULT_POOL = "default"

DISPATCH_LABEL = f"{GROUP}/dispatch"
DISPATCH_UID_LABEL = f"{GROUP}/dispatch-uid"
FINISHED_LABEL = f"{GROUP}/finished"
POOL_LABEL = f"{GROUP}/pool"
PARENT_UID_LABEL = f"{GROUP}/parent-uid"  # on a child Dispatch
EXECUTOR_CALL = "towline:call"  # the `call` of its tasks, which `towline_worker.runner.calls` implements
EXECUTOR_LABEL = f"{GROUP}/executor"  # on each run of a WorkerPoolExecutor that has a name
SCHEDULE_LABEL = f"{GROUP}/schedule"
ORIGIN_LABEL = f"{GROUP}/started-by"
INSTANT_ANNOTATION = f"{GROUP}/scheduled-time"  # repeats the spec, so that a listing need not read that
ARGUMENTS_ANNOTATION = f"{GROUP}/arguments"  # those of a Python workflow, as JSON for people to read
RESUMED_ANNOTATION = f"{GROUP}/resumed-at"  # on a schedule, for an operator that was away at the time

TRACEPARENT = "^00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$"

_LABEL_LENGTH = 63


@functools.lru_cache(maxsize=256)
def slug(text: str, length: int) -> str:
    """As much of `text` as a DNS label can hold; it starts with a letter."""
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    label = re.sub(r"[^a-z0-9]+", "-", letters).strip("-")
    if not label[:1].isalpha():
        label = f"task-{label}"
    return label[:length].rstrip("-")


def _hash(text: str, length: int) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:length]


def label_value(object_name: str) -> str:
    """An object's name (up to 253 characters) as a label value (up to 63)."""
    if len(object_name) <= _LABEL_LENGTH:
        return object_name
    return f"{object_name[:52]}-{_hash(object_name, 10)}"


def shortened(object_name: str, length: int) -> str:
    """An object's name, as the start of another's. Names that differ stay different."""
    if len(object_name) <= length:
        return object_name
    return f"{object_name[: length - 11].rstrip('.-')}-{_hash(object_name, 10)}"


def node_name(dispatch_name: str, dispatch_id: str, task_name: str) -> str:
    """A Node's object name. The UID keeps it apart from an earlier run of the same name."""
    return f"{slug(dispatch_name, 40)}-{slug(task_name, 60)}-{_hash(f'{dispatch_id}/{task_name}', 12)}"


def resource_name(dispatch_id: str, task_name: str, assignment: str) -> str:
    """A DNS label for one attempt. Assignment ids are never reused, so neither is this."""
    return _resource_prefix(dispatch_id, task_name, len(assignment)) + assignment


@functools.lru_cache(maxsize=256)
def _resource_prefix(dispatch_id: str, task_name: str, following: int) -> str:
    run = f"-{_hash(dispatch_id, 8)}-"
    return slug(task_name, _LABEL_LENGTH - len(run) - following) + run


def child_name(dispatch_id: str, task_name: str, index: int | None, attempt: int) -> str:
    """The child Dispatch that an attempt returned. Creating it twice is harmless."""
    item = "" if index is None else f"-{index}"
    return f"{slug(task_name, 36)}{item}-{_hash(f'{dispatch_id}/{task_name}/{index}/{attempt}', 12)}"


def private_pool_name(dispatch_name: str, dispatch_id: str) -> str:
    """The pool that `spec.workers` describes."""
    return f"{slug(dispatch_name, 26)}-{_hash(dispatch_id, 8)}"


def trace_id(dispatch_id: str) -> str:
    return _hash(f"trace/{dispatch_id}", 32)


def span_id(dispatch_id: str, assignment: str = "") -> str:
    """The span of an attempt or, with no assignment, the root span of the Dispatch."""
    return _hash(f"span/{dispatch_id}/{assignment}", 16)


def traceparent(dispatch_id: str, assignment: str, trace: str = "", sampled: bool = True) -> str:
    """The W3C context of an attempt's span. Unless it is given, the trace is the Dispatch's own."""
    return f"00-{trace or trace_id(dispatch_id)}-{span_id(dispatch_id, assignment)}-0{sampled:d}"


def parse_traceparent(text: object) -> tuple[str, str, bool] | None:
    """The trace id, the span id and whether it is sampled; None if it is no valid context."""
    if not (isinstance(text, str) and re.fullmatch(TRACEPARENT, text)):
        return None
    _, trace, span, flags = text.split("-")
    return (trace, span, bool(int(flags, 16) & 1)) if int(trace, 16) and int(span, 16) else None
