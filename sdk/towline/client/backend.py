"""What the client needs from the place where runs are kept: a cluster, or this machine."""

import tempfile
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, Self

from towline.manifest.submission import Submission, name_stem
from towline.resources.dispatch import DispatchStatus
from towline.store.cache import Summary

Json = dict[str, Any]

NO_OPERATOR = "no operator has taken it up; check that Towline's operator runs and watches this namespace"
NAME_TAKEN = "there is a run named {!r} already; choose another name, or delete that run"


@dataclass(frozen=True)
class Snapshot:
    """The metadata and status of a Dispatch at one moment."""

    metadata: Json
    status: DispatchStatus
    # These two are from the spec, where that came with the rest.
    parameters: Json | None = field(default=None, repr=False)
    named_template: str | None = None

    @classmethod
    def of(cls, dispatch: Json) -> Self:
        metadata = {key: value for key, value in dispatch["metadata"].items() if key != "managedFields"}
        status = DispatchStatus.model_validate(dispatch.get("status") or {})
        if (spec := dispatch.get("spec")) is None:
            return cls(metadata, status)
        return cls(metadata, status, spec.get("parameters", {}), spec.get("template"))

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

    @property
    def name_stem(self) -> str:
        """The name that its workflow gave it, without the random end."""
        return name_stem(self.name)

    @property
    def creation_order(self) -> tuple[str, float]:
        """Creation times are whole seconds on a cluster, so the start time breaks ties."""
        return self.metadata["creationTimestamp"], self.status.started_at or float("inf")

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata.get("labels") or {}

    @property
    def template(self) -> str | None:
        """The name of the template that it runs."""
        return self.named_template or (self.status.templates.name if self.status.templates else None)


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

    def dispatches(self, label_selector: str = "") -> list[Snapshot]:
        """The Dispatches of the namespace, oldest first. It may leave out those that miss the selector."""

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

    def stored_bytes(self, dispatch: Snapshot) -> int:
        """The size of its logs and objects. A child run has only logs, since its objects are its root's."""

    def log_names(self, dispatch: Snapshot, prefix: str) -> list[str]:
        """The names of the run's log objects that start with `prefix`."""

    def log_lines(self, dispatch: Snapshot, names: list[str]) -> Iterator[bytes]: ...

    def cache_entries(self) -> list[Summary]:
        """The cache entries of the namespace, including expired ones."""

    def clear_cache(self, task: str | None) -> int:
        """Remove the entries of the tasks of this name, or all. Returns how many there were."""

    def explain(self, dispatch: Snapshot, task: str) -> Json:
        """Ask the scheduler for a task's status and what it waits for. Works only while the run lasts."""


def read_object(backend: Backend, dispatch: Snapshot, digest: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="towline-") as directory:
        return backend.fetch(dispatch, digest, Path(directory)).read_bytes()
