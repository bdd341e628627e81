"""Chooses the backend: this machine or a cluster."""

from towline.client.backend import Backend
from towline.errors import TowlineError


def connect(*, local: bool = False, namespace: str | None = None, context: str | None = None) -> Backend:
    # Imported here, because each takes a while to load and a command needs only one.
    if local:
        if namespace or context:
            raise TowlineError("a local run has no namespace or context; leave one or the other out")
        from towline.client.local import LocalBackend

        return LocalBackend()
    from towline.client.cluster import ClusterBackend

    return ClusterBackend(namespace, context)
