"""Runs on this machine, kept under `TOWLINE_HOME`."""

import getpass
import hashlib
import os
import shutil
import sqlite3
import sys
import threading
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from towline.client import deploying, engine, orphans
from towline.client.backend import NAME_TAKEN, Json, Snapshot
from towline.client.local_resources import LocalResources
from towline.errors import Forbidden, NewerFormat, NotFound, TowlineError, Unreachable
from towline.local import launches, pool_statuses
from towline.local.home import ENGINE_STOPPED, WRITE_ADVICE, Home
from towline.local.launches import Inherited, Launch
from towline.manifest.submission import TTL_ANNOTATION, Submission
from towline.protocol import names
from towline.protocol.references import suggest
from towline.resources.dispatch import DispatchPhase
from towline.resources.fields import format_time, parse_duration, parse_time
from towline.resources.node import Error
from towline.store import cache, files, layout
from towline.telemetry import otel

if TYPE_CHECKING:
    from urllib3 import PoolManager

_FIRST_POLL_SECONDS, _POLL_SECONDS = 0.003, 0.02
_STOP_SECONDS = 60


class LocalBackend:
    namespace = layout.LOCAL_NAMESPACE
    is_local = True

    def __init__(
        self,
        workers: int | None = None,
        slots: int | None = None,
        inherited: Inherited | None = None,
        *,
        reuse_engine: bool = False,
    ) -> None:
        """With `reuse_engine`, a run's engine stays for the next such run of this process."""
        self._reuse_engine = reuse_engine
        self._workers, self._slots, self._inherited = workers, slots, inherited
        self._lock = threading.RLock()
        with self._using_home():
            self._home = Home()
        self.resources = LocalResources(self._home, self._using_home)

    @contextmanager
    def _using_home(self) -> Iterator[None]:
        """Hold the database's lock, and turn its errors into messages that name the fix."""
        try:
            with self._lock:
                yield
        except NewerFormat as error:
            raise NewerFormat(f"{error}, or set TOWLINE_HOME to another directory") from None
        except (OSError, sqlite3.Error) as error:
            fix = "set TOWLINE_HOME to a directory that you can write"
            raise TowlineError(f"local runs cannot be kept: {error}; {fix}") from error

    def create(self, submission: Submission) -> Snapshot:
        if submission.keeps_name:
            with self._using_home():
                for found in self._home.dispatches(name=submission.new_name()):
                    if submission.must_be_new:
                        raise TowlineError(NAME_TAKEN.format(submission.new_name()))
                    return self._snapshot_of(found)
        spec, pools = self._with_deployed(submission)
        metadata: Json = submission.sendable_metadata() | {"namespace": self.namespace}
        if "ttlAfterFinished" in spec:
            ttl = {TTL_ANNOTATION: str(parse_duration(spec["ttlAfterFinished"]))}
            metadata["annotations"] = metadata.get("annotations", {}) | ttl
        if problem := otel.problem(os.environ):  # the engine would say so only in its log
            print(problem, file=sys.stderr)
        self._remove_expired(keep=spec.get("retryOf"))
        how = self._workers, self._slots, self._inherited or Inherited.current()
        reuse = self._reuse_engine and not (pools or submission.templates or "concurrencyKey" in spec)
        with self._using_home(), engine.starting(self._home, *how, reuse=reuse) as uid:
            metadata["name"] = submission.new_name()
            while not submission.keeps_name and self._home.dispatches(name=metadata["name"]):
                metadata["name"] = submission.new_name()
            metadata |= {"uid": uid, "creationTimestamp": format_time(time.time())}
            self._home.add(metadata, spec, pools)
            launches.write(self._home.path, uid, Launch.of(*how))
            if given := [each.dispatch | {"spec": each.portable_spec()} for each in submission.templates]:
                self._home.give_templates(uid, given)
            for each in (submission, *submission.templates):
                for digest, path in each.uploads.items():
                    files.link_or_copy(path, self._data(uid) / layout.object_name(digest))
            for task, fields in submission.nodes.items():
                self._home.apply(uid, task, fields)
        return Snapshot.of({"metadata": metadata})

    def _with_deployed(self, submission: Submission) -> tuple[Json, list[Json]]:
        """The spec and the pools of a run. One of a template or a schedule gets the deployed pools too."""
        spec = submission.sendable_spec()
        has_copies = "retryOf" in spec and not spec.get("reloadTemplates")
        used = {} if has_copies else deploying.templates_of(self.resources, submission)
        if has_copies or not (used or "scheduledTime" in spec):
            return spec, submission.pools
        if "template" in spec:  # these two are needed where no engine runs
            template = used[spec["template"]].spec
            spec = {
                key: template[key] for key in ("concurrencyKey", "ttlAfterFinished") if key in template
            } | spec
        pools = {
            each["metadata"]["name"]: each for each in (*self.resources.all("WorkerPool"), *submission.pools)
        }
        return spec, list(pools.values())

    def find(self, name: str) -> Snapshot:
        with self._using_home():
            if name and name.isascii() and (found := self._home.dispatches(name=name)):
                return self._snapshot_of(found[0])
            known = [each["metadata"]["name"] for each in self._home.dispatches()]
        raise NotFound(f"there is no local run named {name!r}{suggest(name, known)}")

    def dispatches(self, label_selector: str = "") -> list[Snapshot]:
        self._remove_expired()
        with self._using_home():
            return [self._snapshot_of(each) for each in self._home.dispatches()]

    def _remove_expired(self, keep: str | None = None) -> None:
        """Delete runs whose time to live has passed, except `keep`.

        No daemon exists to do this, so it happens when a run starts or runs are listed.
        """
        with self._using_home():
            found = [
                each
                for each in self._home.dispatches()
                if TTL_ANNOTATION in each["metadata"].get("annotations", ())
            ]
            for each in map(self._snapshot_of, found):
                status, ttl = each.status, float(each.metadata["annotations"][TTL_ANNOTATION])
                ended = status.finished_at or parse_time(each.metadata["creationTimestamp"])
                is_finished = (
                    status.phase.terminal and not self._home.is_alive(each.uid) and each.name != keep
                )
                # A run whose engine was killed has no end time, and is kept so that it can be retried.
                killed = status.error and status.error.reason == ENGINE_STOPPED and not status.finished_at
                if is_finished and not killed and time.time() >= ended + ttl:
                    self._remove(each.uid)

    def children(self, parents: list[Snapshot]) -> list[Snapshot]:
        with self._using_home():
            uids = [uid for parent in parents for uid in self._home.children(parent.uid)]
            return [self._snapshot_of(each) for uid in uids for each in self._home.dispatches(uid=uid)]

    def retries_of(self, dispatch: Snapshot) -> list[Snapshot]:
        with self._using_home():
            uids = self._home.retries_of(dispatch.name)
            return [self._snapshot_of(each) for uid in uids for each in self._home.dispatches(uid=uid)]

    def launch_of(self, dispatch: Snapshot) -> Launch | None:
        with self._using_home():
            return launches.read(self._home.path, self._home.root(dispatch.uid))

    def _snapshot_of(self, dispatch: Json) -> Snapshot:
        """Make a snapshot in which an unfinished run whose engine has exited counts as failed."""
        snapshot = Snapshot.of(dispatch)
        if snapshot.status.phase.terminal or self._home.is_alive(snapshot.uid):
            return snapshot
        # Read it again, because the engine may have finished the run just before it exited.
        snapshot = Snapshot.of(next(iter(self._home.dispatches(uid=snapshot.uid)), dispatch))
        if not (status := snapshot.status).phase.terminal:
            status.phase = DispatchPhase.FAILED
            status.message = engine.stop_reason(self._home, self._home.root(snapshot.uid))
            log = None if WRITE_ADVICE in status.message else engine.log_tail(self._home, snapshot.uid)
            status.error = Error(reason=ENGINE_STOPPED, message=status.message, traceback=log)
        return snapshot

    def watch(self, dispatch: Snapshot) -> Generator[Snapshot, None, None]:
        began = time.monotonic()
        while True:
            with self._using_home():
                if not (found := self._home.dispatches(uid=dispatch.uid)):
                    raise NotFound(f"{dispatch.name} was deleted")
                snapshot = self._snapshot_of(found[0])
            yield snapshot
            time.sleep(min(_POLL_SECONDS, _FIRST_POLL_SECONDS + (time.monotonic() - began) / 20))

    def spec(self, dispatch: Snapshot) -> Json:
        with self._using_home():
            if not self._home.dispatches(uid=dispatch.uid):
                raise NotFound(f"{dispatch.name} was deleted")
            return self._home.spec(dispatch.uid)[0]

    def pools(self, dispatch: Snapshot) -> list[Json]:
        with self._using_home():
            return self._home.spec(self._home.root(dispatch.uid))[1]

    def worker_pools(self) -> list[Json]:
        with self._using_home():
            return [
                {"metadata": {"name": name, "labels": {names.DISPATCH_LABEL: run.name}}, "status": status}
                for run in map(self._snapshot_of, self._home.dispatches())
                if not run.status.phase.terminal
                for name, status in pool_statuses.read(self._home.run_directory(run.uid)).items()
            ]

    def nodes(self, dispatch: Snapshot, applied: bool) -> list[Json]:
        with self._using_home():
            written, edits = self._home.nodes(dispatch.uid), self._home.node_specs(dispatch.uid)
        found: dict[str, Json] = {task: {"spec": spec | {"task": task}} for task, spec in edits.items()}
        for node_id, task, status in written:
            found[task] = {"spec": edits.get(task, {}) | {"task": task, "nodeId": node_id}, "status": status}
        return [
            node | {"metadata": {"name": names.node_name(dispatch.name, dispatch.uid, task)}}
            for task, node in found.items()
        ]

    def patch(self, dispatch: Snapshot, fields: Json) -> None:
        with self._using_home():
            try:
                self._home.patch(dispatch.uid, fields)
            except sqlite3.Error:
                if fields != {"cancel": True} or not orphans.interrupt_engine(self._engine_of(dispatch.uid)):
                    raise

    def has_node(self, dispatch: Snapshot, task: str) -> bool:
        with self._using_home():
            return self._home.has_task(dispatch.uid, task)

    def add_node(self, dispatch: Snapshot, task: str, fields: Json) -> None:
        with self._using_home():
            self._home.apply(dispatch.uid, task, fields)

    def edit_node(self, dispatch: Snapshot, task: str, fields: Json, name: str | None) -> None:
        self.add_node(dispatch, task, fields)

    def user(self) -> str:
        try:
            return getpass.getuser()
        except (KeyError, OSError):  # a container's UID may have no name
            return str(os.getuid())

    def decide(self, dispatch: Snapshot, node: Json, decision: Json) -> None:
        task = node["spec"]["task"]
        with self._using_home():
            if not self._home.apply(dispatch.uid, task, {"decision": decision}, replace=False):
                raise TowlineError(f"task {task!r} of {dispatch.name} has been decided already")

    def is_stopping(self, dispatch: Snapshot) -> bool:
        with self._using_home():
            abandoned = engine.is_abandoned(self._home, self._home.root(dispatch.uid))
        return abandoned or bool(self.spec(dispatch).get("cancel"))

    def clean_up(self, dispatch: Snapshot) -> None:
        with self._using_home():
            if self._home.is_alive(dispatch.uid):
                return
            orphans.end(self._engine_of(self._home.root(dispatch.uid)))
            for uid in self._home.with_descendants(dispatch.uid):
                for found in self._home.dispatches(uid=uid):
                    if not Snapshot.of(found).status.phase.terminal:
                        status = self._snapshot_of(found).status
                        status.finished_at = time.time()
                        self._home.write_status(uid, status.to_json())

    def _engine_of(self, uid: str) -> str:
        return self._home.engine_directory(uid).name

    def _has_ended(self, uid: str) -> bool:
        with self._using_home():
            return all(
                self._snapshot_of(each).status.phase.terminal for each in self._home.dispatches(uid=uid)
            )

    def delete(self, dispatch: Snapshot) -> None:
        # For a dead run nothing is written, because the disk may be full until its data is deleted.
        if self._home.is_alive(dispatch.uid):
            self.patch(dispatch, {"cancel": True})
        self.release(dispatch)
        deadline, is_root = time.monotonic() + _STOP_SECONDS, self._home.root(dispatch.uid) == dispatch.uid
        # Wait for the run to stop, because its workers may still write to the store.
        while self._home.is_alive(dispatch.uid) and (is_root or not self._has_ended(dispatch.uid)):
            if time.monotonic() > deadline:
                raise TowlineError(f"{dispatch.name} is cancelled but has not stopped yet; try again")
            time.sleep(_POLL_SECONDS)
        orphans.end(self._engine_of(dispatch.uid))
        with self._using_home():
            self._remove(dispatch.uid)

    def _remove(self, uid: str) -> None:
        for directory in map(self._data, self._home.with_descendants(uid)):
            with suppress(FileNotFoundError):
                shutil.rmtree(directory)
        self._home.remove_run_directory(uid)
        launches.remove(self._home.path, uid)
        self._home.delete(uid)

    def release(self, dispatch: Snapshot) -> None:
        engine.stop(dispatch.uid, lambda: self._has_ended(dispatch.uid))

    def terminate(self, dispatch: Snapshot) -> None:
        engine.terminate(dispatch.uid)

    def _data(self, uid: str) -> Path:
        return self._home.store / layout.prefix(self.namespace, uid)

    def fetch(self, dispatch: Snapshot, digest: str, directory: Path) -> Path:
        name = layout.object_name(digest)
        with self._using_home():
            root = self._home.root(dispatch.uid)
        if not layout.is_name(name) or not (path := self._data(root) / name).is_file():
            raise NotFound(f"the store has no object {digest} of {dispatch.name}")
        return path

    def upload(self, dispatch: Snapshot, uploads: Mapping[str, Path], token: str) -> None:
        with self._using_home():
            for digest, path in uploads.items():
                if not (target := self._data(dispatch.uid) / layout.object_name(digest)).exists():
                    files.link_or_copy(path, target)

    def post(self, dispatch: Snapshot, route: str, body: bytes, token: str) -> bytes:
        from urllib3.exceptions import HTTPError

        access = dispatch.status.access
        assert access
        headers = {layout.KEY_HEADER: access.key, layout.TOKEN_HEADER: token}
        try:
            response = self._http.urlopen("POST", access.url + route, body=body, headers=headers)
        except HTTPError as error:
            raise Unreachable(f"its engine did not answer: {error}") from error
        if response.status != 200:
            kind = {403: Forbidden, 503: Unreachable}.get(response.status, TowlineError)
            raise kind(response.data.decode(errors="replace"))
        return response.data

    @cached_property
    def _http(self) -> "PoolManager":
        from urllib3 import PoolManager  # slow to load, and most local runs never need it

        return PoolManager(maxsize=64, retries=False, timeout=90)

    def is_intact(self, dispatch: Snapshot, digest: str) -> bool:
        try:
            with self.fetch(dispatch, digest, Path()).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest() == digest
        except (NotFound, OSError):
            return False

    def stored_bytes(self, dispatch: Snapshot) -> int:
        try:
            return files.bytes_under(self._data(dispatch.uid))
        except OSError as error:
            raise TowlineError(f"the store cannot be read: {error}") from None

    def log_names(self, dispatch: Snapshot, prefix: str) -> list[str]:
        try:
            return files.names_under(self._data(dispatch.uid), prefix)
        except OSError as error:
            raise TowlineError(f"the store cannot be read: {error}") from None

    def log_lines(self, dispatch: Snapshot, names: list[str]) -> Iterator[bytes]:
        for name in names:
            with suppress(FileNotFoundError), (self._data(dispatch.uid) / name).open("rb") as lines:
                yield next(lines, b"")  # an empty object is damaged, and the reader reports that
                yield from lines

    def _cache_folders(self) -> Iterator[tuple[Path, cache.Entry | None]]:
        """Yield each cache folder with its entry, or None if that is unreadable.

        Entries of a later release are skipped.
        """
        for folder in (self._home.store / layout.cache_prefix(self.namespace)).glob("*/"):
            try:
                yield folder, cache.parse((folder / cache.ENTRY).read_bytes())
            except NewerFormat:
                continue
            except (FileNotFoundError, ValueError):
                yield folder, None

    def cache_entries(self) -> list[cache.Summary]:
        with self._using_home():
            return [cache.summary_of(folder.name, entry) for folder, entry in self._cache_folders() if entry]

    def clear_cache(self, task: str | None) -> int:
        count = 0
        with self._using_home():
            for folder, entry in self._cache_folders():
                if cache.is_cleared(folder.name, entry, task):
                    with suppress(FileNotFoundError):  # a run has just removed it
                        shutil.rmtree(folder)
                    count += entry is not None
        return count

    def explain(self, dispatch: Snapshot, task: str) -> Json:
        import requests  # slow to load, and needed nowhere else in a local run

        if (access := dispatch.status.access) is None:
            raise Unreachable("its engine is still starting")
        try:
            with requests.Session() as session:
                session.trust_env = False  # a proxy cannot reach our loopback
                headers = {layout.KEY_HEADER: access.key}
                response = session.get(
                    f"{access.url}/explain", params={"task": task}, headers=headers, timeout=10
                )
            response.raise_for_status()
            return dict(response.json())
        except requests.RequestException as error:
            raise Unreachable(f"its engine did not answer: {error}") from error
