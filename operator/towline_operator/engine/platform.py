"""What the engine needs from the place where it runs: Kubernetes, or one machine."""

from typing import Any, Protocol

from towline.resources.dispatch import Archive, DispatchStatus
from towline_operator.core.model.commands import (
    CreateWorker,
    DeleteWorker,
    ProtectWorker,
    RefuseNode,
    RequestPool,
    WriteNode,
    WritePool,
)
from towline_operator.core.model.events import DispatchRef, DispatchSeen, Key, NodeSeen, StoredNode


class Unavailable(Exception):
    """A request failed or timed out, and will be retried. The message is shown to users."""


class Forbidden(Unavailable):
    """The request was denied and had no effect. It may succeed once a role or a quota has changed."""


class OverQuota(Forbidden):
    """A ResourceQuota is full. Work waits for it without a time limit."""


class Rejected(Exception):
    """A request failed in a way that retrying cannot fix. The message is shown to users."""


class Conflict(Exception):
    """A Node's version was not the one that the write expected. `found` is the Node as it is now."""

    def __init__(self, found: StoredNode | None) -> None:
        self.found = found


class Records(Protocol):
    """Where Dispatches and Nodes are kept. Each method tries once, and raises `Unavailable`."""

    async def read_nodes(self, dispatch: DispatchRef) -> list[StoredNode]: ...

    async def write_node(self, write: WriteNode) -> str:
        """Create or compare-and-swap. Returns the new version, or raises `Conflict`.

        What users have set in the Node's spec and metadata stays.
        """

    async def write_dispatch(self, dispatch: DispatchRef, status: DispatchStatus) -> None:
        """Does nothing if that UID is gone, or its status is terminal already."""

    async def write_pool(self, write: WritePool) -> None: ...

    async def provide_pool(self, request: RequestPool) -> None:
        """Create the pool if it is a private pool or the default one. It is then reported like any other."""

    async def delete_pool(self, pool: Key) -> None: ...

    async def read_dispatch(self, namespace: str, name: str) -> DispatchSeen | None:
        """Read a Dispatch, bypassing any cache. A local run whose engine has died has the phase Failed."""

    async def read_template(self, template: Key) -> dict[str, Any] | None:
        """The manifest of a DispatchTemplate, bypassing any cache."""

    async def write_template(self, template: DispatchRef, status: dict[str, Any]) -> None:
        """Does nothing if that UID is gone."""

    async def create_child(self, parent: DispatchRef, name: str, spec: dict[str, Any]) -> None:
        """Create a Dispatch that `parent` owns, unless it exists, and report it. May raise `Rejected`."""

    async def cancel_dispatch(self, dispatch: DispatchRef) -> None: ...

    async def delete_dispatch(self, dispatch: DispatchRef) -> None: ...

    async def read_applied(self, dispatch: DispatchRef) -> list[NodeSeen]:
        """List the unfinished Nodes that users applied for a Dispatch, and that it has not adopted yet."""

    async def refuse_node(self, refusal: RefuseNode) -> None: ...

    async def write_archive(self, dispatch: DispatchRef, archive: Archive) -> None:
        """Set `status.archive`, the one part of a terminal status that may change."""

    async def delete_nodes(self, dispatch: DispatchRef) -> None: ...


class Workers(Protocol):
    """Where workers come from. Each method tries once, and raises `Unavailable`.

    What becomes of a worker is reported to the engine as `WorkerSeen` and `WorkerEnded`.
    """

    async def create(self, create: CreateWorker) -> None: ...

    async def delete(self, delete: DeleteWorker) -> None:
        """Does nothing if the worker is gone."""

    async def protect(self, protect: ProtectWorker) -> None: ...

    async def authenticate(self, token: str) -> Key | None:
        """The worker that a token belongs to, or None if it is not ours. Called for every request.

        Before a worker is first returned, it is reported to the engine and durably marked as admitted.
        """
