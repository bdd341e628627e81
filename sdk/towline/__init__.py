"""Run graphs of Python functions and commands on Kubernetes.

Names load on first use, so that `import towline` is cheap and works in any worker image.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from towline.version import VERSION as __version__

if TYPE_CHECKING:
    from towline import dask as dask
    from towline.authoring.approvals import approval
    from towline.authoring.commands import command
    from towline.authoring.handles import output, secret
    from towline.authoring.options import setup_step
    from towline.authoring.sequences import files, product, zip
    from towline.authoring.sleeps import sleep
    from towline.authoring.stages import Pipeline, Stage
    from towline.authoring.tasks import Task, task
    from towline.authoring.templates import template
    from towline.authoring.workflows import Workflow, workflow
    from towline.client.run import Run, get_run
    from towline.client.selecting import list_runs
    from towline.context import counter, task_metadata
    from towline.errors import (
        DamagedData,
        Forbidden,
        InvalidWorkflow,
        NotFound,
        RemoteTraceback,
        RunCancelled,
        RunFailed,
        TowlineError,
        Unreachable,
    )
    from towline.executors import Executor
    from towline.futures import WorkerPoolExecutor
else:
    _MODULES = {
        "approval": "authoring.approvals",
        "command": "authoring.commands",
        "setup_step": "authoring.options",
        "files": "authoring.sequences",
        "product": "authoring.sequences",
        "zip": "authoring.sequences",
        "sleep": "authoring.sleeps",
        "output": "authoring.handles",
        "secret": "authoring.handles",
        "Pipeline": "authoring.stages",
        "Stage": "authoring.stages",
        "Task": "authoring.tasks",
        "task": "authoring.tasks",
        "template": "authoring.templates",
        "Workflow": "authoring.workflows",
        "workflow": "authoring.workflows",
        "Run": "client.run",
        "get_run": "client.run",
        "list_runs": "client.selecting",
        "counter": "context",
        "task_metadata": "context",
        "Executor": "executors",
        "WorkerPoolExecutor": "futures",
    }

    def __getattr__(name):
        if name == "dask":  # not in `__all__`, since Dask may not be installed
            return import_module("towline.dask")
        if name not in __all__:
            raise AttributeError(f"module 'towline' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"towline.{_MODULES.get(name, 'errors')}"), name)
        return value

    def __dir__():
        return __all__


__all__ = [
    "DamagedData",
    "Executor",
    "Forbidden",
    "InvalidWorkflow",
    "NotFound",
    "Pipeline",
    "RemoteTraceback",
    "Run",
    "RunCancelled",
    "RunFailed",
    "Stage",
    "Task",
    "TowlineError",
    "Unreachable",
    "WorkerPoolExecutor",
    "Workflow",
    "__version__",
    "approval",
    "command",
    "counter",
    "files",
    "get_run",
    "list_runs",
    "output",
    "product",
    "secret",
    "setup_step",
    "sleep",
    "task",
    "task_metadata",
    "template",
    "workflow",
    "zip",
]
