"""What the client needs from the place where runs are kept: a cluster, or this machine."""

from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

from towline.manifest.submission import Submission
from towline.resources.dispatch import DispatchStatus
from towline.store.cache import Summary

Json = dict[str, Any]

NO_OPERATOR = "no operator has taken it up; check that Towline's operator runs and watches this namespace"


@dataclass(frozen=True)
class Snapshot:
    """The metadata and status of a Dispatch at one moment."""

    metadata: Json
    status: DispatchStatus

    @classmethod
    def of(cls, dispatch: Json) -> Self:
        metadata = {key: value for key, value in dispatch["metadata"].items() if key != "managedFields"}
        return cls(metadata, DispatchStatus.model_validate(dispatch.get("status") or {}))

    def to_json(self) -> Json:
        """Leave out `status.access`, because users share what is printed and its key opens the run's data."""
        status = {key: value for key, value in self.status.to_json().items() if key != "access"}
        return {"metadata": self.metadata, "status": status}

    @property
    def name(self) -> str:
        return str(self.metadata["name"])

    @property
    def uid(self) -> str:
        return str(self.metadata["uid"])


class Resources(Protocol):
    """The templates, schedules and pools that are deployed, as manifests. A missing one raises `NotFound`."""

    def apply(self, manifest: Json, uploads: Mapping[str, Path]) -> Json:
        """Create or replace one. `uploads` are the objects that a template's spec lists, by digest."""

    def get(self, kind: str, name: str) -> Json: ...

    def all(self, kind: str) -> list[Json]: ...

    def patch(self, kind: str, name: str, fields: Json, annotations: Json | None = None) -> Json:
        """Change fields of its spec, and with them some of its annotations."""

    def delete(self, kind: str, name: str) -> None: ...


class Backend(Protocol):
    """Where runs are kept. Methods raise `TowlineError`.

    A method that takes a snapshot acts on that UID, and never on a later run with the same name.
    """

    namespace: str
    is_local: bool

    @property
    def resources(self) -> Resources: ...

    def create(self, submission: Submission) -> Snapshot: ...

    def find(self, name: str) -> Snapshot: ...

    def dispatches(self) -> list[Snapshot]:
        """All Dispatches of the namespace, oldest first."""

    def watch(self, dispatch: Snapshot) -> Generator[Snapshot, None, None]:
        """Yield the current state and then each change. The state is repeated about once a second."""

    def spec(self, dispatch: Snapshot) -> Json: ...

    def children(self, parents: list[Snapshot]) -> list[Snapshot]:
        """The direct children of these Dispatches."""

    def pools(self, dispatch: Snapshot) -> list[Json]:
        """The WorkerPool manifests that a retry of this run must submit again."""

    def worker_pools(self) -> list[Json]:
        """The pools that exist now. A local run's pool has that run's name in its Dispatch label."""

    def nodes(self, dispatch: Snapshot, applied: bool) -> list[Json]:
        """The Nodes that are written.

        With `applied`, also users' Nodes that the operator has not seen yet.
        """

    def patch(self, dispatch: Snapshot, fields: Json) -> None:
        """Change fields of its spec."""

    def has_node(self, dispatch: Snapshot, task: str) -> bool:
        """Whether a client has added a task of this name."""

    def add_node(self, dispatch: Snapshot, task: str, fields: Json) -> None: ...

    def edit_node(self, dispatch: Snapshot, task: str, fields: Json, name: str | None) -> None:
        """Set fields of a task's Node. `name` is the Node's object name, or None if it does not exist yet."""

    def user(self) -> str:
        """The name under which this client's decisions are recorded."""

    def decide(self, dispatch: Snapshot, node: Json, decision: Json) -> None:
        """Set `spec.decision` of one of its `nodes`. Raises if it has another already."""

    def is_stopping(self, dispatch: Snapshot) -> bool:
        """Whether the run has been cancelled, though it may not have ended yet."""

    def clean_up(self, dispatch: Snapshot) -> None:
        """Stop any processes that a finished run has left behind, and record its final status."""

    def delete(self, dispatch: Snapshot) -> None: ...

    def release(self, dispatch: Snapshot) -> None:
        """Stop whatever this process started for the run, and wait until it has exited."""

    def fetch(self, dispatch: Snapshot, digest: str, directory: Path) -> Path:
        """The path of a stored object. One that is not on this machine is downloaded into `directory`."""

    def upload(self, dispatch: Snapshot, uploads: Mapping[str, Path], token: str) -> None:
        """Store objects after the start, by digest. `token` is the secret behind `spec.clientToken`."""

    def post(self, dispatch: Snapshot, route: str, body: bytes, token: str) -> bytes:
        """Send the operator a request that is safe to repeat, and return its answer."""

    def is_intact(self, dispatch: Snapshot, digest: str) -> bool:
        """Whether the store has the object, undamaged."""

    def log_names(self, dispatch: Snapshot, prefix: str) -> list[str]:
        """The names of the run's log objects that start with `prefix`."""

    def log_lines(self, dispatch: Snapshot, names: list[str]) -> Iterator[bytes]: ...

    def cache_entries(self) -> list[Summary]:
        """The cache entries of the namespace, including expired ones."""

    def clear_cache(self, task: str | None) -> int:
        """Remove the entries of the tasks of this name, or all. Returns how many there were."""

    def explain(self, dispatch: Snapshot, task: str) -> Json:
        """Ask the scheduler for a task's status and what it waits for. Works only while the run lasts."""
