"""An executor that gives each attempt a scratch database of its own, and removes it afterwards.

The same three steps fit a batch job, a cloud machine or a schema on a database server.
"""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import towline


class ScratchDatabase(towline.Executor):
    def __init__(self, schema):
        self.schema = schema

    def path(self, task_metadata):
        # One executor serves many tasks, so it keeps nothing about them: each step works the name out again.
        # No two attempts have the same `resource_name`, so a retry never meets what an earlier one left.
        return Path(tempfile.gettempdir(), f"{task_metadata['resource_name']}.db")

    def setup(self, task_metadata):
        print("creating", self.path(task_metadata))
        with closing(sqlite3.connect(self.path(task_metadata))) as database:
            database.executescript(self.schema)

    def run(self, function, args, kwargs, task_metadata):
        with closing(sqlite3.connect(self.path(task_metadata))) as database:
            return function(*args, database=database, **kwargs)

    def teardown(self, task_metadata):
        # This runs after a failure or a cancellation too, and on another worker if this one was lost.
        self.path(task_metadata).unlink(missing_ok=True)
        print("removed", self.path(task_metadata))
