"""`WorkerPoolExecutor`: a `concurrent.futures.Executor` whose calls are the items of an open forEach.

`executor` is the interface. A `session` is its hold on one run, with a `stream` for each set of task options.
`code` and `arguments` encode a call, `future` is what the caller gets, and `history` has the calls that an
earlier program made under the same name.
"""

from towline.futures.executor import WorkerPoolExecutor, current_executor
from towline.futures.future import cancel_all

__all__ = ["WorkerPoolExecutor", "cancel_all", "current_executor"]
