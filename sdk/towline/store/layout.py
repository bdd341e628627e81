"""Where objects lie in the store, and the routes that serve them.

    v1/NAMESPACE/DISPATCH_UID/objects/SHA256                    values, bundles, packed graphs, item records
    v1/NAMESPACE/DISPATCH_UID/logs/NODE_ID/NANOSECONDS-WORKER   output, as lines of JSON (`LogEntry`)
    v1/NAMESPACE/TEMPLATE_UID/objects/SHA256                    a template's uploads, which each run copies
    v1/NAMESPACE/cache/KEY/entry, .../objects/SHA256            a cached outcome, with its objects
    v1/NAMESPACE/cache/task-DIGEST/latest                       what a task of some name was last cached under

All that a Dispatch owns is under one prefix, so deleting that prefix frees its data. A *name* is the part of
a key after the prefix. A child Dispatch keeps its own logs, and shares the objects of its root.

The operator serves a Dispatch's data under `/v1/dispatches/NAMESPACE/DISPATCH_UID`, to a worker of that
namespace (bearer token) and to a client that sends the key from `status.access` (whose `url` leads there):

    GET  /data/NAME          an object
    PUT  /data/NAME          store one; with no token, a client may send only what `spec.uploads` lists
    GET  /data?prefix=logs/  the names under a prefix, as a JSON list
    POST /logs               the log objects named in a JSON list, one after another
    GET  /size               {"bytes": N}, of all that is under its prefix
    GET  /explain?task=NAME  {"waitingFor": [SENTENCE], "status": NodeStatus} of a Dispatch that still runs
    POST /running            {TASK: {INDEX: Record}}, of the items that run now
    POST /stacks?task=NAME&index=N   {"workers": {NAME: [wire.Stack]}, "silent": [NAME], "outdated": [NAME]}
    POST /items/add, /poll   add items to an open forEach, and wait for outcomes (`protocol.open_items`)
    GET  /cache              the entries of its namespace's cache, as a JSON list (`towline.store.cache`)
    POST /cache/clear        remove them: {"token": the secret behind `spec.cacheToken`, "task": NAME or null}

A worker first asks `GET /v1/locate?dispatch=UID&name=NAME&method=GET|PUT` and gets `{"url": URL}`: a path on
the operator, a signed URL of the bucket (used without the token), or in a local run a `file:` URL.
A PUT to it must have the `headers` of that answer, if there are any.
Errors are plain text: 404 no such object, 413 too large, 507 the store is full, 503 it cannot be reached.
"""

import re
from collections.abc import Iterable

from towline.protocol import formats

ROOT = f"v{formats.STORE.version}/"
KEY_HEADER = "X-Towline-Key"  # the API server's proxy removes Authorization
TOKEN_HEADER = "X-Towline-Token"  # the secret behind `spec.clientToken`
WRONG_TOKEN = "this needs the secret behind spec.clientToken"
LOCAL_NAMESPACE = "local"
CACHE = "cache"

_NAME = re.compile(r"objects/[0-9a-f]{64}|logs/[0-9]{1,9}/[0-9]{1,20}-[a-z0-9][-a-z0-9.]{0,200}")


def check_roots(folders: Iterable[str]) -> None:
    """Given the topmost folders of a store, raises `NewerFormat` if a later layout is among them."""
    for folder in folders:
        if re.fullmatch("v[1-9][0-9]{0,3}", folder):
            formats.STORE.check(int(folder[1:]))


def prefix(namespace: str, dispatch_id: str) -> str:
    return f"{ROOT}{namespace}/{dispatch_id}/"


def key(namespace: str, dispatch_id: str, root: str, name: str) -> str:
    """`root` is `spec.parent.root`, or empty for a Dispatch that has no parent."""
    return prefix(namespace, root if root and name.startswith("objects/") else dispatch_id) + name


def cache_prefix(namespace: str, key: str = "") -> str:
    return prefix(namespace, CACHE) + (key and f"{key}/")


def object_name(digest: str) -> str:
    return f"objects/{digest}"


def logs_prefix(node_id: int | None = None) -> str:
    return "logs/" if node_id is None else f"logs/{node_id}/"


def log_name(node_id: int, nanoseconds: int, worker: str) -> str:
    """Sorting by the last component puts a worker's output in order."""
    return f"{logs_prefix(node_id)}{nanoseconds:020}-{worker}"


def is_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def route(namespace: str, dispatch_id: str) -> str:
    return f"/v1/dispatches/{namespace}/{dispatch_id}"
