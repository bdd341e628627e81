"""The templates, schedules and pools that `towline deploy --local` keeps, as the API server would hold them.

They are in `resources.db` under `TOWLINE_HOME`. A template's uploads are in the store, under its UID.
"""

import json
import sqlite3
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from towline.protocol import formats, names
from towline.resources.fields import format_time
from towline.store import layout

Json = dict[str, Any]

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS resources (kind TEXT, name TEXT, body TEXT NOT NULL, PRIMARY KEY (kind, name));
PRAGMA user_version = {formats.RESOURCES.version};
COMMIT;
"""


class ResourceTable:
    """Each call opens the database anew, so any thread or process may use it."""

    def __init__(self, home: Path) -> None:
        self._path = home / "resources.db"

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._path, timeout=60)) as db, db:
            if found := db.execute("PRAGMA user_version").fetchone()[0]:
                formats.RESOURCES.check(found)
            else:
                db.executescript(_SCHEMA)
            yield db

    @contextmanager
    def _editing(self, kind: str, name: str) -> Iterator[Json]:
        """Yield a resource, or an empty dict, and store what it then holds."""
        with self._opened() as db:
            db.execute("BEGIN IMMEDIATE")
            body = _read(db, kind, name) or {}
            yield body
            if body:
                db.execute("REPLACE INTO resources VALUES (?, ?, ?)", (kind, name, json.dumps(body)))

    def get(self, kind: str, name: str) -> Json | None:
        with self._opened() as db:
            return _read(db, kind, name)

    def all(self, kind: str) -> list[Json]:
        with self._opened() as db:
            rows = db.execute("SELECT body FROM resources WHERE kind = ? ORDER BY name", (kind,))
            return [json.loads(body) for (body,) in rows]

    def apply(self, manifest: Json) -> Json:
        """Create or replace a resource. Its status stays, and so does a `suspend` that it leaves out."""
        kind, given = manifest["kind"], manifest["metadata"]
        with self._editing(kind, given["name"]) as body:
            first = {"uid": str(uuid.uuid4()), "creationTimestamp": format_time(time.time()), "generation": 0}
            kept = {key: body.get("metadata", first)[key] for key in first}
            metadata = {key: given[key] for key in ("name", "labels", "annotations") if key in given}
            body |= {"apiVersion": names.API_VERSION, "kind": kind}
            earlier = body.get("metadata", {}).get("annotations", {})
            body["metadata"] = metadata | kept | {"namespace": layout.LOCAL_NAMESPACE}
            _annotate(body, {key: value for key, value in earlier.items() if key == names.RESUMED_ANNOTATION})
            suspend = {key: value for key, value in body.get("spec", {}).items() if key == "suspend"}
            _set_spec(body, suspend | manifest.get("spec", {}))
        return body

    def patch(self, kind: str, name: str, fields: Json, annotations: Json) -> Json | None:
        """Set fields of a spec. Returns the resource, or None if there is none."""
        with self._editing(kind, name) as body:
            if body:
                _set_spec(body, body["spec"] | fields)
                _annotate(body, annotations)
        return body or None

    def write_status(self, kind: str, name: str, uid: str, status: Json) -> None:
        """Does nothing if that UID is gone."""
        with self._editing(kind, name) as body:
            if body and body["metadata"]["uid"] == uid:
                body["status"] = status

    def delete(self, kind: str, name: str) -> None:
        with self._opened() as db:
            db.execute("DELETE FROM resources WHERE kind = ? AND name = ?", (kind, name))


def _read(db: sqlite3.Connection, kind: str, name: str) -> Json | None:
    if not name.isascii():  # no resource has such a name, and SQLite refuses a lone surrogate
        return None
    row = db.execute("SELECT body FROM resources WHERE kind = ? AND name = ?", (kind, name)).fetchone()
    return dict(json.loads(row[0])) if row else None


def _annotate(body: Json, annotations: Json) -> None:
    if annotations:
        body["metadata"]["annotations"] = body["metadata"].get("annotations", {}) | annotations


def _set_spec(body: Json, spec: Json) -> None:
    if spec != body.get("spec"):
        body["spec"] = spec
        body["metadata"]["generation"] += 1
