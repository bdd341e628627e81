"""Every stated limit. Input past one is refused with a message that names it."""

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB

TASKS = 100_000
INLINE_TASKS = 10_000  # in `spec.tasks`; larger graphs travel in `spec.packedTasks`
EDGES = 2_000_000
ITEMS = 5_000_000
NESTING = 64
WORKERS = 5_000
GANG = 1_000
COUNTERS = 10_000
DEPTH = 200  # of child Dispatches
FAILURES_SHOWN = 50  # to a `runIf` task

SOURCE_BYTES = 512 * KIB
INLINE_PAYLOAD_BYTES = 512 * KIB
UNPACKED_BYTES = 256 * MIB  # a packed graph or a code bundle, once unpacked
INLINE_VALUE_BYTES = 4 * KIB  # a larger value goes to the store
OBJECT_BYTES = 5 * GIB  # the most that S3 takes in one PUT
MESSAGE_BYTES = 128 * MIB

MESSAGE_CHARS = 1_024  # of an error or an explanation in a status
TRACEBACK_CHARS = 4_096
STORY_ENTRIES = 20
STEAL_ENTRIES = 5

LOG_HEAD_BYTES = 8 * MIB  # of an attempt's output, the beginning and the end are kept
LOG_TAIL_BYTES = 256 * KIB


def _storable(text: str) -> str:
    """File names and messages may hold lone surrogates, which UTF-8 cannot carry."""
    return text.encode(errors="backslashreplace").decode()


def head(text: str, limit: int = MESSAGE_CHARS) -> str:
    """The beginning of `text`, fit for a status field."""
    text = _storable(text[: limit + 1])
    return text if len(text) <= limit else text[: limit - 1] + "…"


def tail(text: str, limit: int = TRACEBACK_CHARS) -> str:
    """The end of `text`, fit for a status field."""
    text = _storable(text[-limit - 1 :])
    return text if len(text) <= limit else "…" + text[1 - limit :]
