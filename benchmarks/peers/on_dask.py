"""The workloads on a Dask LocalCluster."""

from collections.abc import Callable, Iterator
from typing import Any

import work
from distributed import Client, LocalCluster, as_completed


class Dask:
    def __init__(self) -> None:
        self._cluster = LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None)
        self._client = Client(self._cluster)

    def submit(self, function: Callable[..., Any], argument: Any) -> Any:
        return self._client.submit(function, argument, pure=False)

    def map(self, function: Callable[..., Any], arguments: range) -> list[Any]:
        return self._client.map(function, arguments, pure=False)

    def gather(self, futures: list[Any]) -> list[Any]:
        return self._client.gather(futures)

    def as_completed(self, futures: list[Any]) -> Iterator[Any]:
        return (result for _, result in as_completed(futures, with_results=True))

    def close(self) -> None:
        self._client.close()
        self._cluster.close()


if __name__ == "__main__":
    work.main(Dask)
