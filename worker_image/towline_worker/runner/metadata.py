"""Builds `task_metadata`."""

from towline import names
from towline.context import TaskMetadata
from towline_worker.runner.protocol import Scope, Wire


def for_setup(scope: Scope, directory: str) -> TaskMetadata:
    """A setup step is no attempt of a task, so much of its metadata is None."""
    return {
        "dispatch_id": scope["dispatch"],
        "node_id": None,
        "results_dir": directory,
        "dispatch_name": scope["name"],
        "namespace": scope["namespace"],
        "task_name": None,
        "index": None,
        "attempt": None,
        "resource_name": None,
        "worker": scope["worker"],
        "host": scope["host"],
        "rank": None,
        "local_rank": None,
        "size": None,
        "leader_address": None,
        "traceparent": None,
    }


def for_attempt(scope: Scope, task: Wire, assign: Wire, directory: str) -> TaskMetadata:
    metadata = for_setup(scope, directory)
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
    metadata["traceparent"] = names.traceparent(assign["dispatch"], assignment)
    return metadata


def as_variables(metadata: TaskMetadata) -> dict[str, str]:
    """The metadata as a command gets it. What is None is left unset."""
    return {
        "TRACEPARENT" if key == "traceparent" else f"TOWLINE_{key.upper()}": str(value).replace("\0", "")
        for key, value in metadata.items()
        if value is not None
    }
