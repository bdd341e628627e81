"""Keeps Dask's shuffles off the disk.

Unless `distributed` is in use, Dask shuffles through one temporary directory. A worker that does not see the
others' files takes them to be empty, so the result would lack rows, and nothing would fail.
"""

import sys
from collections.abc import Mapping
from typing import Any

from dask._task_spec import Alias, convert_legacy_graph, cull

from towline.errors import InvalidWorkflow

_DIRECTORY_KEYS = ("zpartd-", "partd-")  # of a DataFrame's shuffle, and of a Bag's


def graph_of(source: Any, keys: list[Any]) -> dict[Any, Any]:
    """The tasks that `keys` need, from a graph or from an expression, in which every shuffle uses tasks."""
    if isinstance(source, Mapping):
        graph = convert_legacy_graph(dict(source))
    else:
        replacements, aliases = _task_shuffles(source)
        graph = convert_legacy_graph({**source.__dask_graph__(), **replacements}) | aliases
    graph = cull(graph, set(keys))
    if any(type(key) is tuple and len(key) == 1 and str(key[0]).startswith(_DIRECTORY_KEYS) for key in graph):
        raise InvalidWorkflow(
            "this Dask graph shuffles through a temporary directory, which workers do not share; call "
            'dask.config.set({"dataframe.shuffle.method": "tasks"}) before you build the collection'
        )
    return dict(graph)


def _task_shuffles(expression: Any) -> tuple[dict[Any, Any], dict[Any, Alias]]:
    """The tasks that can replace a DataFrame's disk shuffles, and aliases that put them in their place."""
    tasks: dict[Any, Any] = {}
    aliases = {}
    if "dask.dataframe" in sys.modules:  # which needs pandas and PyArrow
        from dask.dataframe.dask_expr._shuffle import DiskShuffle, TaskShuffle

        for on_disk in expression.find_operations(DiskShuffle):
            shuffle = TaskShuffle(*on_disk.operands)
            tasks |= shuffle._layer()
            for old, new in zip(on_disk.__dask_keys__(), shuffle.__dask_keys__(), strict=True):
                aliases[old] = Alias(old, new)
    return tasks, aliases
