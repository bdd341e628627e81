"""Executors decide how a task's function is run: in the worker's process, or on another system.

`base` has the class to subclass, and `registry` finds the one that a task names. `calling` and `command` make
every task a plain callable. `covalent` adapts Covalent's plugins.
"""

from towline.executors.base import Executor, TaskCancelled
from towline.executors.command import Command, CommandFailed
from towline.executors.registry import ExecutorNotFound, load_executor

__all__ = ["Command", "CommandFailed", "Executor", "ExecutorNotFound", "TaskCancelled", "load_executor"]
