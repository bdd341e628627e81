"""Every stated limit. Input past one is refused with a message that names it."""

import json

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB

TASKS = 100_000
INLINE_TASKS = 10_000  # in `spec.tasks`; larger graphs travel in `spec.packedTasks`
EDGES = 2_000_000
ITEMS = 5_000_000
ITEMS_IN_ALL = 20_000_000  # of one Dispatch
VALUES = 5_000_000  # JSON values in a graph; its memory use depends on these more than on its bytes
PARTS = 10_000  # paths into one result that the operator must follow
ENTRIES = 1_000_000  # of a directory that travels as one object
NESTING = 64
SECONDS = 100 * 365 * 86400
QUANTITY = 10**18
WORKERS = 5_000
GANG = 1_000
COUNTERS = 10_000
CACHED_OBJECTS = 10_000  # that a worker keeps beyond those in use, and that the operator knows it to have
DEPTH = 200  # of child Dispatches
FAILURES_SHOWN = 50  # to a `runIf` task

SPEC_BYTES = 1408 * KIB  # etcd takes 1.5 MiB, and the largest status must fit beside the spec
NODE_SPEC_BYTES = 512 * KIB
PARTS_BYTES = 256 * KIB  # of the parts and files in one Node's status
ALIAS_BYTES = 32 * MIB  # what the aliases of a YAML document expand to, roughly
SOURCE_BYTES = 512 * KIB
INLINE_PAYLOAD_BYTES = 512 * KIB
UNPACKED_BYTES = 256 * MIB  # a packed graph or a code bundle, once unpacked
INLINE_VALUE_BYTES = 4 * KIB  # a larger value goes to the store
MAPPED_BYTES = 256 * KIB  # a smaller buffer in a pickle is quicker to copy than to map
ITEM_BYTES = 64 * KIB  # of an item that a client adds, with its large parts in the store
DECISION_BYTES = 2 * KIB  # of an approver's value, so that the result stays inline
OBJECT_BYTES = 5 * GIB  # the most that S3 takes in one PUT
MESSAGE_BYTES = 128 * MIB
INPUT_BYTES = MESSAGE_BYTES // 2  # of the small results that one task takes
PARAMETER_BYTES = 16 * MIB  # in one `when`, `forEach` or `result`; in all tasks, UNPACKED_BYTES

MESSAGE_CHARS = 1_024  # of an error or an explanation in a status
TRACEBACK_CHARS = 4_096
ITEM_CHARS = 200  # of the value of an item that failed
STORY_ENTRIES = 20
REUSE_ENTRIES = 8
STEAL_ENTRIES = 5
PAST_ATTEMPTS = 10

LOG_HEAD_BYTES = 8 * MIB  # of an attempt's output, the beginning and the end are kept
LOG_TAIL_BYTES = 256 * KIB


def is_too_deep(tree: object) -> bool:
    """Whether a spec is nested further than its values may be, so that walking it could exhaust the stack."""
    level = [tree]
    for _ in range(NESTING + 8):  # the fields above a value
        nested = [
            each for each in level if isinstance(each, (dict, list))
        ]  # a union would be built each time
        level = [child for each in nested for child in (each.values() if isinstance(each, dict) else each)]
        if not level:
            return False
    return True


def stored_size(tree: object) -> int:
    """The bytes that `tree` takes in etcd, where Go's JSON spells some characters in six."""
    text = json.dumps(tree, separators=(",", ":"), ensure_ascii=False)
    return len(text.encode(errors="replace")) + 5 * sum(map(text.count, "<>&\u2028\u2029"))


def oversized(size: int, limit: int) -> str | None:
    """An error message if a spec's `stored_size` is over `limit`, and otherwise None."""
    if size <= limit:
        return None
    return (
        f"the spec takes {size >> 10:,} KiB, and the limit is {limit >> 10:,} KiB; pass large data as a file"
    )


def _storable(text: str) -> str:
    """Escape lone surrogates, which file names and messages may hold and UTF-8 cannot encode."""
    return text.encode(errors="backslashreplace").decode()


def head(text: str, limit: int = MESSAGE_CHARS) -> str:
    """The beginning of `text`, fit for a status field."""
    text = _storable(text[: limit + 1])
    return text if len(text) <= limit else text[: limit - 1] + "…"


def tail(text: str, limit: int = TRACEBACK_CHARS) -> str:
    """The end of `text`, fit for a status field."""
    text = _storable(text[-limit - 1 :])
    return text if len(text) <= limit else "…" + text[1 - limit :]
