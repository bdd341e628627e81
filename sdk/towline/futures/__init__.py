"""`WorkerPoolExecutor`: a `concurrent.futures.Executor` that runs its calls on Towline's workers.

An executor has one Dispatch, with one task for each set of task options. Each call is added to that task as
an item, which `forEach: {open: true}` allows while it runs.

`executor` is the public class. `runs` creates or finds the Dispatch, `session` tracks the unfinished calls,
and a `stream` sends the calls of one task and receives their outcomes. `code` and `arguments` encode a call,
and `future` is what the caller gets. `history` lets a restarted program reuse the calls that it made before.
"""

from towline.futures.executor import WorkerPoolExecutor, current_executor
from towline.futures.future import cancel_all

__all__ = ["WorkerPoolExecutor", "cancel_all", "current_executor"]
