"""Runs on this machine, kept under `TOWLINE_HOME`."""

import shutil
import sqlite3
import threading
import time
import uuid
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from towline.client import engine
from towline.client.backend import Json, Snapshot
from towline.errors import NotFound, TowlineError, Unreachable
from towline.home import Home, NewerFormat
from towline.manifest.submission import Submission
from towline.references import suggest
from towline.resources.dispatch import DispatchPhase
from towline.resources.fields import format_time
from towline.resources.node import Error
from towline.store import files, layout

_POLL_SECONDS = 0.02
_STOP_SECONDS = 60


class LocalBackend:
    namespace = layout.LOCAL_NAMESPACE
    is_local = True

    def __init__(self, workers: int | None = None, slots: int | None = None) -> None:
        self._workers, self._slots = workers, slots
        self._turn = threading.RLock()
        with self._using_home():
            self._home = Home()

    @contextmanager
    def _using_home(self) -> Iterator[None]:
        try:
            with self._turn:
                yield
        except (OSError, sqlite3.Error, NewerFormat) as error:
            fix = "set TOWLINE_HOME to a directory that you can write"
            raise TowlineError(f"local runs cannot be kept: {error}; {fix}") from error

    def create(self, submission: Submission) -> Snapshot:
        uid, spec = str(uuid.uuid4()), submission.sendable_spec()
        metadata = submission.sendable_metadata() | {"uid": uid, "namespace": self.namespace}
        # The lock comes first, so that nobody sees the run without it and takes it for dead.
        with self._using_home(), self._home.lock_run(uid) as lock:
            while "name" not in metadata or self._home.dispatches(name=metadata["name"]):
                metadata["name"] = submission.new_name()
            metadata["creationTimestamp"] = format_time(time.time())
            self._home.add(metadata, spec, submission.pools)
            for digest, path in submission.uploads.items():
                files.link_or_copy(path, self._data(uid) / layout.object_name(digest))
            engine.start(self._home, uid, lock, self._workers, self._slots)
        return Snapshot.of({"metadata": metadata})

    def find(self, name: str) -> Snapshot:
        with self._using_home():
            if name and name.isascii() and (found := self._home.dispatches(name=name)):
                return self._judged(found[0])
            known = [each["metadata"]["name"] for each in self._home.dispatches()]
        raise NotFound(f"there is no local run named {name!r}{suggest(name, known)}")

    def dispatches(self) -> list[Snapshot]:
        with self._using_home():
            return [self._judged(each) for each in self._home.dispatches()]

    def _judged(self, dispatch: Json) -> Snapshot:
        """Nothing will ever finish a run whose engine is gone, so it counts as failed."""
        snapshot = Snapshot.of(dispatch)
        if snapshot.status.phase.terminal or self._home.is_alive(snapshot.uid):
            return snapshot
        # It may have ended in good order since we read it.
        snapshot = Snapshot.of(next(iter(self._home.dispatches(uid=snapshot.uid)), dispatch))
        if not (status := snapshot.status).phase.terminal:
            status.phase, status.message = DispatchPhase.FAILED, "its engine stopped before the run had ended"
            log = engine.last_words(self._home, snapshot.uid)
            status.error = Error(reason="EngineStopped", message=status.message, traceback=log)
        return snapshot

    def watch(self, dispatch: Snapshot) -> Generator[Snapshot, None, None]:
        while True:
            with self._using_home():
                if not (found := self._home.dispatches(uid=dispatch.uid)):
                    raise NotFound(f"{dispatch.name} was deleted")
                snapshot = self._judged(found[0])
            yield snapshot
            time.sleep(_POLL_SECONDS)

    def spec(self, dispatch: Snapshot) -> Json:
        with self._using_home():
            if not self._home.dispatches(uid=dispatch.uid):
                raise NotFound(f"{dispatch.name} was deleted")
            return self._home.spec(dispatch.uid)[0]

    def nodes(self, dispatch: Snapshot) -> dict[int, Json]:
        with self._using_home():
            return {node_id: status for node_id, _, status in self._home.nodes(dispatch.uid)}

    def cancel(self, dispatch: Snapshot) -> None:
        with self._using_home():
            self._home.patch(dispatch.uid, {"cancel": True})

    def delete(self, dispatch: Snapshot) -> None:
        self.cancel(dispatch)
        self.release(dispatch)
        deadline = time.monotonic() + _STOP_SECONDS
        while self._home.is_alive(dispatch.uid):  # its workers may still write to the store
            if time.monotonic() > deadline:
                raise TowlineError(f"{dispatch.name} is cancelled but has not stopped yet; try again")
            time.sleep(_POLL_SECONDS)
        with self._using_home():
            for directory in (self._data(dispatch.uid), self._home.run_directory(dispatch.uid)):
                with suppress(FileNotFoundError):
                    shutil.rmtree(directory)
            self._home.delete(dispatch.uid)

    def release(self, dispatch: Snapshot) -> None:
        engine.stop(self._home, dispatch.uid)

    def _data(self, uid: str) -> Path:
        return self._home.store / layout.prefix(self.namespace, uid)

    def fetch(self, dispatch: Snapshot, digest: str, directory: Path) -> Path:
        name = layout.object_name(digest)
        if not layout.is_name(name) or not (path := self._data(dispatch.uid) / name).is_file():
            raise NotFound(f"the store has no object {digest} of {dispatch.name}")
        return path

    def log_names(self, dispatch: Snapshot, prefix: str) -> list[str]:
        return files.names_under(self._data(dispatch.uid), prefix)

    def log_lines(self, dispatch: Snapshot, names: list[str]) -> Iterator[bytes]:
        for name in names:
            with suppress(FileNotFoundError), (self._data(dispatch.uid) / name).open("rb") as lines:
                yield from lines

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
