"""Builds `task_metadata`."""

import json
from typing import Any

from towline.context import TaskMetadata
from towline.protocol import limits, names
from towline_worker.runner.protocol import Order, OwnerInfo, WireDict

_VARIABLE_BYTES = 120 * limits.KIB  # Linux starts no process with a variable above 128 KiB


def for_setup(owner: OwnerInfo, directory: str) -> TaskMetadata:
    """The metadata for a setup step, in which the fields about a task are None."""
    return {
        "dispatch_id": owner["dispatch"],
        "node_id": None,
        "results_dir": directory,
        "dispatch_name": owner["name"],
        "namespace": owner["namespace"],
        "scheduled_time": owner["scheduled_time"],
        "task_name": None,
        "index": None,
        "attempt": None,
        "resource_name": None,
        "worker": owner["worker"],
        "host": owner["host"],
        "rank": None,
        "local_rank": None,
        "size": None,
        "leader_address": None,
        "service_port": None,
        "failures": [],
        "traceparent": None,
    }


def for_attempt(owner: OwnerInfo, task: WireDict, order: Order) -> TaskMetadata:
    metadata, assign = for_setup(owner, order["directory"]), order["assign"]
    assignment = assign["id"]
    metadata.update(node_id=assign["node"], task_name=task["name"], attempt=assign["attempt"])
    if rank := assign.get("rank"):
        metadata.update(rank=rank["rank"], local_rank=rank["local_rank"], size=rank["size"])
        metadata["leader_address"] = rank.get("leader")
    else:
        metadata["index"] = assign.get("index")
    if lost := assign.get("teardown"):
        assignment = lost["assignment"]
        metadata.update(attempt=lost["attempt"], worker=lost["worker"], host=lost.get("host"))
    metadata["resource_name"] = names.resource_name(assign["dispatch"], task["name"], assignment)
    sampled = owner["sampled"] and "untraced" not in assign
    metadata["traceparent"] = names.traceparent(assign["dispatch"], assignment, owner["trace"], sampled)
    metadata["service_port"] = order.get("port")
    if "failures" in task:
        metadata["failures"] = json.loads(task["failures"])
    return metadata


def as_variables(metadata: TaskMetadata) -> dict[str, str]:
    """The metadata as environment variables for a command. Fields that are None are left out."""
    texts = metadata | {"failures": _as_json(metadata["failures"])}
    return {
        "TRACEPARENT" if key == "traceparent" else f"TOWLINE_{key.upper()}": str(value).replace("\0", "")
        for key, value in texts.items()
        if value is not None
    }


def _as_json(failures: list[dict[str, Any]]) -> str:
    """The failures as JSON, with their messages shortened until they fit in one environment variable."""
    chars = limits.MESSAGE_CHARS
    while len(text := json.dumps(failures)) > _VARIABLE_BYTES and (chars := chars // 2):
        failures = [each | {"message": limits.head(each["message"], chars)} for each in failures]
    return text
