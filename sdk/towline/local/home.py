"""Local runs: what the engine and the client share under `TOWLINE_HOME`.

    towline.db     Dispatches and Nodes, as the API server would hold them
    resources.db   templates, schedules and pools (`towline.local.resources`)
    store/         the store
    launches/      how each run was started (`towline.local.launches`)
    runs/UID/      the engine's lock, log, reason for stopping and workers' scratch space, while it runs

A client starts `python -m towline_operator.local UID` with the run's lock as an inherited descriptor, adds
the Dispatch, puts its uploads in the store, and sends the engine one line: {"workers": N, "slots": N}. The
engine runs its child Dispatches too, and exits when the run has ended. It follows what clients write
with `patch` and `apply`, and cancels the run when its standard input closes.

An engine may serve one run after another. It then has an id of its own, and runs/UID is a link to its
directory. Its first line also has "uid" and "ready", a pipe to which it writes a byte when it can take the
next run, whose UID it then reads.
"""

import fcntl
import json
import os
import shutil
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import platformdirs

from towline.protocol import formats, limits
from towline.store import layout

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS dispatches (
    uid TEXT PRIMARY KEY, name TEXT UNIQUE NOT NULL,
    metadata TEXT NOT NULL, status TEXT, parent TEXT REFERENCES dispatches ON DELETE CASCADE);
CREATE INDEX IF NOT EXISTS children ON dispatches (parent);
CREATE TABLE IF NOT EXISTS edits (
    sequence INTEGER PRIMARY KEY AUTOINCREMENT, uid TEXT NOT NULL REFERENCES dispatches ON DELETE CASCADE,
    task TEXT NOT NULL, spec TEXT NOT NULL, UNIQUE (uid, task));
CREATE TABLE IF NOT EXISTS specs (
    uid TEXT PRIMARY KEY REFERENCES dispatches ON DELETE CASCADE, spec TEXT NOT NULL, pools TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS nodes (
    uid TEXT NOT NULL REFERENCES dispatches ON DELETE CASCADE, node_id INTEGER NOT NULL,
    task TEXT NOT NULL, status TEXT NOT NULL, PRIMARY KEY (uid, node_id)) WITHOUT ROWID;
PRAGMA user_version = {formats.DATABASE.version};
COMMIT;
"""

ENGINE_STOPPED = "EngineStopped"
WRITE_ADVICE = (
    "see that its disk has room and is writable, and that `ulimit -f` allows it; then retry the run"
)

Json = dict[str, Any]
_STOP_REASON = "stop-reason"
_TEMPLATES = "templates.json"
_ROWS_A_STATEMENT = 240  # SQLite before 3.32 takes at most 999 parameters
_DISPATCH = ""  # in place of a task: an edit of the Dispatch itself


class Home:
    """The database and directories under `TOWLINE_HOME`. One thread at a time may use an instance."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = Path(path or os.environ.get("TOWLINE_HOME") or platformdirs.user_data_dir("towline"))
        self.path = self.path.expanduser().absolute()
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.store = self.path / "store"
        layout.check_roots(each.name for each in self.store.glob("v*"))
        self._db = sqlite3.connect(self.path / "towline.db", timeout=60, check_same_thread=False)
        self._db.execute("PRAGMA foreign_keys = ON")
        # Checkpoint often, because a write-ahead log that is reused syncs faster than one that grows.
        self._db.execute("PRAGMA wal_autocheckpoint = 100")
        if found := self._format():
            formats.DATABASE.check(found)
        else:
            # SQLite's busy timeout does not cover a change of journal mode, so a file lock does.
            with (self.path / "towline.lock").open("wb") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                self._db.execute("PRAGMA journal_mode = WAL")
                self._db.executescript(_SCHEMA)

    def _format(self) -> int:
        return int(self._db.execute("PRAGMA user_version").fetchone()[0])

    def close(self) -> None:
        self._db.close()

    def run_directory(self, uid: str) -> Path:
        return self.path / "runs" / uid

    def engine_directory(self, uid: str) -> Path:
        """The directory of the engine that a run has. Its name is the engine's id."""
        return self.run_directory(uid).resolve()

    def remove_run_directory(self, uid: str) -> None:
        """Call once the run's engine has exited."""
        with suppress(FileNotFoundError):
            shutil.rmtree(self.engine_directory(uid))
        self.run_directory(uid).unlink(missing_ok=True)

    def lock_run(self, uid: str) -> IO[bytes]:
        """Take the run's lock. The run counts as alive while any process has the returned file open."""
        self.run_directory(uid).mkdir(parents=True, exist_ok=True)
        lock = (self.run_directory(uid) / "lock").open("wb")
        fcntl.flock(lock, fcntl.LOCK_EX)
        return lock

    def reserve_stop_reason(self, uid: str) -> None:
        """Allocate the file now, so that the engine can write its reason even when the disk is full."""
        (self.run_directory(uid) / _STOP_REASON).write_bytes(b" " * limits.MESSAGE_CHARS)

    def write_stop_reason(self, uid: str, reason: str) -> None:
        with (self.run_directory(uid) / _STOP_REASON).open("r+b") as file:
            file.write(reason.encode()[: limits.MESSAGE_CHARS])

    def stop_reason(self, uid: str) -> str | None:
        try:
            return (self.run_directory(uid) / _STOP_REASON).read_text("utf-8", "replace").strip() or None
        except OSError:
            return None

    def give_templates(self, uid: str, manifests: list[Json]) -> None:
        """Keep the templates of a run's own file for its engine. Their uploads are the run's."""
        by_name = {
            each["metadata"]["name"]: each | {"metadata": {"uid": uid, "generation": 1}} for each in manifests
        }
        (self.run_directory(uid) / _TEMPLATES).write_text(json.dumps(by_name))

    def given_templates(self, uid: str) -> dict[str, Json]:
        path = self.run_directory(uid) / _TEMPLATES
        return dict(json.loads(path.read_text())) if path.exists() else {}

    def root(self, uid: str) -> str:
        """The topmost ancestor of a Dispatch.

        Its engine runs all its descendants, which share its objects.
        """
        while (
            row := self._db.execute("SELECT parent FROM dispatches WHERE uid = ?", (uid,)).fetchone()
        ) and row[0]:
            uid = row[0]
        return uid

    def children(self, uid: str) -> list[str]:
        return [row[0] for row in self._db.execute("SELECT uid FROM dispatches WHERE parent = ?", (uid,))]

    def retries_of(self, name: str) -> list[str]:
        """The UIDs of the Dispatches whose `retryOf` is this name, oldest first."""
        where = "instr(spec, ?) AND json_extract(spec, '$.retryOf') = ?"  # the first test spares most parsing
        query = f"SELECT uid FROM specs WHERE {where} ORDER BY rowid"
        return [row[0] for row in self._db.execute(query, (json.dumps(name), name))]

    def with_descendants(self, uid: str) -> list[str]:
        """The UIDs of a Dispatch and of all its descendants."""
        found = [uid]
        for each in found:
            found += self.children(each)
        return found

    def is_alive(self, uid: str) -> bool:
        try:
            with (self.run_directory(self.root(uid)) / "lock").open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def add(self, metadata: Json, spec: Json, pools: list[Json]) -> None:
        """Add a Dispatch.

        `metadata` has uid, name, namespace and creationTimestamp, and `pools` are WorkerPool manifests.
        """
        uid = metadata["uid"]
        with self._db:
            self._db.execute(
                "INSERT INTO dispatches (uid, name, metadata, parent) VALUES (?, ?, ?, ?)",
                (uid, metadata["name"], json.dumps(metadata), spec.get("parent", {}).get("uid")),
            )
            self._db.execute("INSERT INTO specs VALUES (?, ?, ?)", (uid, json.dumps(spec), json.dumps(pools)))

    def dispatches(self, *, name: str | None = None, uid: str | None = None) -> list[Json]:
        """The `metadata` and `status` of all Dispatches, oldest first, or of the one named."""
        where = "WHERE uid = ?" if uid else "WHERE name = ?" if name else ""
        query = f"SELECT metadata, status FROM dispatches {where} ORDER BY rowid"
        return [
            {"metadata": json.loads(metadata), "status": json.loads(status or "null")}
            for metadata, status in self._db.execute(query, [uid or name] if where else [])
        ]

    def spec(self, uid: str) -> tuple[Json, list[Json]]:
        """A Dispatch's spec, and the pools that came with it."""
        spec, pools = self._db.execute("SELECT spec, pools FROM specs WHERE uid = ?", (uid,)).fetchone()
        return json.loads(spec) | self._edit(uid, _DISPATCH), json.loads(pools)

    def nodes(self, uid: str) -> list[tuple[int, str, Json]]:
        """The id, task name and status of each Node written so far."""
        rows = self._db.execute("SELECT node_id, task, status FROM nodes WHERE uid = ? ORDER BY 1", (uid,))
        return [(node_id, task, json.loads(status)) for node_id, task, status in rows]

    def write_nodes(self, uid: str, nodes: Sequence[tuple[int, str, str]]) -> None:
        """Store Nodes, each given as its id, its task's name and its status as JSON text.

        `executemany` would give up the GIL for each row, and then wait for the scheduler to yield it.
        """
        with self._db:
            for start in range(0, len(nodes), _ROWS_A_STATEMENT):
                rows = nodes[start : start + _ROWS_A_STATEMENT]
                self._db.execute(
                    "INSERT OR REPLACE INTO nodes VALUES " + ", ".join(["(?, ?, ?, ?)"] * len(rows)),
                    [value for row in rows for value in (uid, *row)],
                )

    def write_status(self, uid: str, status: Json) -> None:
        with self._db:
            self._db.execute("UPDATE dispatches SET status = ? WHERE uid = ?", (json.dumps(status), uid))

    def patch(self, uid: str, fields: Json) -> None:
        """Change fields of a Dispatch's spec, such as `cancel`, `suspend` or `open`."""
        self.apply(uid, _DISPATCH, fields)

    def has_task(self, uid: str, task: str) -> bool:
        """Whether a task of this name has been added."""
        return "definition" in self._edit(uid, task)

    def apply(self, uid: str, task: str, fields: Json, *, replace: bool = True) -> bool:
        """Set fields of a Node's spec: `definition` to add a task, or `cancel`, `priority` or `decision`.

        Without `replace`, it changes nothing and returns False if one of them is set already.
        """
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            earlier = self._edit(uid, task)
            if not replace and earlier.keys() & fields.keys():
                return False
            self._db.execute(
                "REPLACE INTO edits (uid, task, spec) SELECT uid, ?, ? FROM dispatches WHERE uid = ?",
                (task, json.dumps(earlier | fields), uid),
            )
        return True

    def _edit(self, uid: str, task: str) -> Json:
        row = self._db.execute("SELECT spec FROM edits WHERE uid = ? AND task = ?", (uid, task)).fetchone()
        return dict(json.loads(row[0])) if row else {}

    def node_specs(self, uid: str) -> dict[str, Json]:
        """What `apply` has set, by task, oldest first."""
        query = "SELECT task, spec FROM edits WHERE uid = ? AND task != ? ORDER BY sequence"
        return {task: json.loads(spec) for task, spec in self._db.execute(query, (uid, _DISPATCH))}

    def edits(self, after: int) -> list[tuple[int, str, str | None, Json]]:
        """Each later edit: its sequence number, the Dispatch, the task (if any) and the fields."""
        rows = self._db.execute("SELECT * FROM edits WHERE sequence > ? ORDER BY sequence", (after,))
        return [(sequence, uid, task or None, json.loads(spec)) for sequence, uid, task, spec in rows]

    def delete(self, uid: str) -> None:
        with self._db:
            self._db.execute("DELETE FROM dispatches WHERE uid = ?", (uid,))
