"""Which stored objects each worker has, and each volume that workers share. This only guides placement."""

from collections import Counter

from towline.protocol import limits
from towline_operator.core.model.worker import Worker

_DIGEST_CHARS = 64
_VOLUME_CHARS = 512


def reset(worker: Worker, volume: str = "") -> None:
    remove(worker, list(worker.health.cached))
    worker.health.volume = volume[:_VOLUME_CHARS]


def add(worker: Worker, digests: list[str]) -> None:
    """What does not fit is left out."""
    cached, volumes, volume = worker.health.cached, worker.pool.volumes, worker.health.volume
    room = limits.CACHED_OBJECTS - len(cached)
    new = {each for each in digests[:room] if len(each) <= _DIGEST_CHARS} - cached
    cached.update(new)
    if new and volume:
        volumes.setdefault(volume, Counter()).update(new)


def remove(worker: Worker, digests: list[str]) -> None:
    gone = worker.health.cached.intersection(digests)
    worker.health.cached.difference_update(gone)
    if holders := worker.pool.volumes.get(worker.health.volume):
        for digest in gone:
            holders[digest] -= 1
            if not holders[digest]:
                del holders[digest]
        if not holders:
            del worker.pool.volumes[worker.health.volume]
