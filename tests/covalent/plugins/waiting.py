"""A synchronous Covalent plugin that uses the calls back to its host, and waits to be cancelled."""

import time

from covalent.executor.base import BaseExecutor

EXECUTOR_PLUGIN_NAME = "WaitingExecutor"


class WaitingExecutor(BaseExecutor):
    def run(self, function, args, kwargs, task_metadata):
        assert function.args[0].python_version == self.get_version_info()["python"]
        self.set_job_handle({"job": 17})
        while not self.get_cancel_requested():
            time.sleep(0.01)

    def cancel(self, task_metadata, job_handle):
        print("cancelled", job_handle, file=self.task_stdout)
        return True

    def teardown(self, task_metadata):
        print("torn down", file=self.task_stdout)
