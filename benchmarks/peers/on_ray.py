"""The workloads on a Ray instance of one machine."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import ray
import work


class Ray:
    def __init__(self) -> None:
        ray.init(
            num_cpus=2, object_store_memory=256 * 2**20, include_dashboard=False, _node_ip_address="127.0.0.1"
        )
        self._remote = functools.cache(ray.remote)

    def submit(self, function: Callable[..., Any], argument: Any) -> Any:
        return self._remote(function).remote(argument)

    def map(self, function: Callable[..., Any], arguments: range) -> list[Any]:
        remote = self._remote(function)
        return [remote.remote(argument) for argument in arguments]

    def gather(self, futures: list[Any]) -> list[Any]:
        return ray.get(futures)

    def as_completed(self, futures: list[Any]) -> Iterator[Any]:
        """Each `ray.wait` goes over all that are left, so they are taken many at a time."""
        while futures:
            ready, futures = ray.wait(futures, num_returns=min(len(futures), 500))
            yield from ray.get(ready)

    def close(self) -> None:
        ray.shutdown()


if __name__ == "__main__":
    work.main(Ray)
