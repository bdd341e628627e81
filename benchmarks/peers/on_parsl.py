"""The workloads on Parsl's HighThroughputExecutor."""

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import as_completed
from typing import Any

import parsl
import work
from parsl.executors import HighThroughputExecutor
from parsl.providers import LocalProvider


class Parsl:
    def __init__(self) -> None:
        executor = HighThroughputExecutor(
            address="127.0.0.1",
            max_workers_per_node=2,
            prefetch_capacity=64,  # advised for short tasks
            provider=LocalProvider(init_blocks=1, max_blocks=1),
        )
        config = parsl.Config(executors=[executor], usage_tracking=0, initialize_logging=False)
        self._kernel = parsl.load(config)
        self._app = functools.cache(parsl.python_app)

    def submit(self, function: Callable[..., Any], argument: Any) -> Any:
        return self._app(function)(argument)

    def map(self, function: Callable[..., Any], arguments: range) -> list[Any]:
        app = self._app(function)
        return [app(argument) for argument in arguments]

    def gather(self, futures: list[Any]) -> list[Any]:
        return [future.result() for future in futures]

    def as_completed(self, futures: list[Any]) -> Iterator[Any]:
        return (future.result() for future in as_completed(futures))

    def close(self) -> None:
        self._kernel.cleanup()


if __name__ == "__main__":
    work.main(Parsl)
