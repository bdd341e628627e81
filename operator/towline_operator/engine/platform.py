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
    """It failed, or got no answer. The text is shown to users. The engine or the core tries again."""


class Forbidden(Unavailable):
    """The platform said no, and did nothing. It may say yes once a role or a quota has changed."""


class Rejected(Exception):
    """Trying again would not help. The text is shown to users."""


class Conflict(Exception):
    """A Node was not as the write expected. `found` is what reading it back gave."""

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
        """Create the pool if it is private or comes by default. It is then reported like any other."""

    async def delete_pool(self, pool: Key) -> None: ...

    async def read_dispatch(self, namespace: str, name: str) -> DispatchSeen | None:
        """Afresh. A local run whose engine has died is given with the phase Failed."""

    async def create_child(self, parent: DispatchRef, name: str, spec: dict[str, Any]) -> None:
        """Create a Dispatch that `parent` owns, unless it exists, and report it. May raise `Rejected`."""

    async def cancel_dispatch(self, dispatch: DispatchRef) -> None: ...

    async def delete_dispatch(self, dispatch: DispatchRef) -> None: ...

    async def read_applied(self, dispatch: DispatchRef) -> list[NodeSeen]:
        """Afresh: the unfinished Nodes that name a Dispatch, and that none has taken."""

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
        """The worker that a token proves; None if it proves none of ours. Called for every request.

        Before it first returns a worker, it has reported it, and has marked it durably as admitted.
        """
