"""Writes runs into a TOWLINE_HOME as if they had happened just so, so that a report's answer is known."""

import hashlib
import time
import uuid
from collections import Counter

from towline.client.local import LocalBackend
from towline.client.run import find_run
from towline.local.home import Home
from towline.manifest.submission import Submission
from towline.profile.history import history_of
from towline.profile.reading import Reader
from towline.profile.report import Report
from towline.protocol import names
from towline.resources.fields import format_time
from towline.resources.node import NodeStatus, Record, Segment
from towline.store import layout

ZERO = 1_800_000_000.0


def ran(start, end, worker="w1", *, queued=None, came=None, slots=1, failed=(), **more):
    """A record, with times in seconds from the start. `came` is when its worker was asked for and ready."""
    record = {"phase": "Succeeded", "worker": worker, "startedAt": ZERO + start, "finishedAt": ZERO + end}
    record["attempt"] = len(failed) + 1
    record["history"] = [
        {"attempt": at, "worker": where, "startedAt": ZERO + began, "finishedAt": ZERO + ended}
        | {"reason": reason, "message": "it broke"}
        for at, (began, ended, where, reason) in enumerate(failed, 1)
    ]
    if queued is not None:
        record["queuedAt"] = ZERO + queued
    if came:
        record["arrival"] = {"requestedAt": ZERO + came[0], "readyAt": ZERO + came[1], "slots": slots}
    return record | more


def task(name, record, *parents, **fields):
    """`record` is a list for a forEach, and None for a task with no Node."""
    fields |= (
        {"forEach": {"range": len(record)}} if isinstance(record, list) and "forEach" not in fields else {}
    )
    return {"name": name, "call": "builtins:int", "dependsOn": list(parents)} | fields, record


class Stage:
    def __init__(self, path):
        self.home = Home(path)

    def _store(self, uid, data):
        digest = hashlib.sha256(data).hexdigest()
        path = self.home.store / layout.prefix("local", self.home.root(uid)) / layout.object_name(digest)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return digest

    def _status(self, uid, record):
        if not isinstance(record, list):
            return NodeStatus.model_validate(record)
        digest, items = None, list(enumerate(map(Record.model_validate, record)))
        for start in range(0, len(items), 1000):
            segment = Segment(previous=digest, records=dict(items[start : start + 1000]))
            digest = self._store(uid, segment.model_dump_json(by_alias=True, exclude_none=True).encode())
        counts = Counter(each["phase"].lower() for each in record)
        counts += Counter(reused=sum("reusedFrom" in each for each in record))
        return NodeStatus(
            phase="Succeeded",
            started_at=min(each["startedAt"] for each in record),
            finished_at=max(each["finishedAt"] for each in record),
            items={"total": len(record), "segment": digest, **counts},
        )

    def add(self, name, *tasks, start=0, end=None, phase="Succeeded", parent=None, labels=None, **spec):
        """Gives its UID. `parent` is that of another."""
        uid = str(uuid.uuid4())
        metadata = {"name": name, "uid": uid, "namespace": "local", "creationTimestamp": format_time(ZERO)}
        if labels:
            metadata["labels"] = labels
        if parent:
            spec["parent"] = {"name": "parent", "uid": parent, "root": parent, "depth": 1, "pool": "default"}
            metadata["labels"] = {names.PARENT_UID_LABEL: parent}
        submission = Submission({"spec": spec | {"tasks": [each for each, _ in tasks]}})
        self.home.add(metadata, submission.sendable_spec(), [])
        for path in submission.uploads.values():
            self._store(uid, path.read_bytes())
        submission.close()
        nodes = [
            (at, each["name"], self._status(uid, record)) for at, (each, record) in enumerate(tasks) if record
        ]
        self.home.write_nodes(uid, [(at, name, status.to_text()) for at, name, status in nodes])
        finished = ZERO + end if end else max(status.finished_at or 0 for _, _, status in nodes)
        counts = Counter(status.phase.lower() for _, _, status in nodes) | Counter(total=len(tasks))
        times = {"startedAt": format_time(ZERO + start), "finishedAt": format_time(finished)}
        self.update(uid, phase=phase, tasks=counts, traceId=names.trace_id(uid), **times)
        if items := [status.items for _, _, status in nodes if status.items]:
            totals = {
                key: sum(getattr(each, key) or 0 for each in items) for key in ("total", "failed", "reused")
            }
            self.update(uid, items=totals | {"finished": totals["total"]})
        return uid

    def update(self, uid, **status):
        self.home.write_status(uid, (self.home.dispatches(uid=uid)[0]["status"] or {}) | status)


def report_of(name, children=200):
    return Report(history_of(Reader(find_run(LocalBackend(), name)).read(children), time.time()))
