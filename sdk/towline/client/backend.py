"""What the client needs from the place where runs are kept: a cluster, or this machine."""

from collections.abc import Generator, Iterator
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
    """A Dispatch at one moment, less its spec."""

    metadata: Json
    status: DispatchStatus

    @classmethod
    def of(cls, dispatch: Json) -> Self:
        metadata = {key: value for key, value in dispatch["metadata"].items() if key != "managedFields"}
        return cls(metadata, DispatchStatus.model_validate(dispatch.get("status") or {}))

    def to_json(self) -> Json:
        """Without `status.access`: what is printed gets pasted, and the key opens the run's data."""
        status = {key: value for key, value in self.status.to_json().items() if key != "access"}
        return {"metadata": self.metadata, "status": status}

    @property
    def name(self) -> str:
        return str(self.metadata["name"])

    @property
    def uid(self) -> str:
        return str(self.metadata["uid"])


class Backend(Protocol):
    """Methods raise `TowlineError`s. One that takes a snapshot acts on that UID, not on a later namesake."""

    namespace: str
    is_local: bool

    def create(self, submission: Submission) -> Snapshot: ...

    def find(self, name: str) -> Snapshot: ...

    def dispatches(self) -> list[Snapshot]:
        """Oldest first."""

    def watch(self, dispatch: Snapshot) -> Generator[Snapshot, None, None]:
        """Its present state, then each change, and the same state again at least every second or so."""

    def spec(self, dispatch: Snapshot) -> Json: ...

    def children(self, parents: list[Snapshot]) -> list[Snapshot]:
        """The Dispatches right below these."""

    def pools(self, dispatch: Snapshot) -> list[Json]:
        """The pools that a retry must bring along again."""

    def worker_pools(self) -> list[Json]:
        """The pools that there are now. One of a local run names that run in the label of a Dispatch."""

    def nodes(self, dispatch: Snapshot, applied: bool) -> list[Json]:
        """Each Node that is written. With `applied`, also those of users that are not taken up yet."""

    def patch(self, dispatch: Snapshot, fields: Json) -> None:
        """Change fields of its spec."""

    def add_node(self, dispatch: Snapshot, task: str, fields: Json) -> None: ...

    def edit_node(self, dispatch: Snapshot, task: str, fields: Json, name: str | None) -> None:
        """`name` is that of the Node, if it is written."""

    def is_stopping(self, dispatch: Snapshot) -> bool: ...

    def settle(self, dispatch: Snapshot) -> None:
        """Make sure that nothing of a run that has ended goes on."""

    def delete(self, dispatch: Snapshot) -> None: ...

    def release(self, dispatch: Snapshot) -> None:
        """End whatever this process started for the run, and wait until it is gone."""

    def fetch(self, dispatch: Snapshot, digest: str, directory: Path) -> Path:
        """A file with a stored object, which is put in `directory` if it is not on this machine."""

    def log_names(self, dispatch: Snapshot, prefix: str) -> list[str]: ...

    def log_lines(self, dispatch: Snapshot, names: list[str]) -> Iterator[bytes]: ...

    def cache_entries(self) -> list[Summary]:
        """Those of the namespace, expired or not."""

    def clear_cache(self, task: str | None) -> int:
        """Remove the entries of the tasks of this name, or all. Returns how many there were."""

    def explain(self, dispatch: Snapshot, task: str) -> Json:
        """The scheduler's own account of a task, while the run lasts."""
