"""Executors decide how a task's function is run: here, or on some other system."""

from towline.executors.base import Executor, TaskCancelled
from towline.executors.command import Command, CommandFailed
from towline.executors.registry import ExecutorNotFound, load_executor

__all__ = ["Command", "CommandFailed", "Executor", "ExecutorNotFound", "TaskCancelled", "load_executor"]
