"""Fan-out and chain on DBOS, with its default database, SQLite. Steps run in this process."""

import work
from dbos import DBOS

_POLL_SECONDS = 0.1  # for the queue and for results; its default is 1


@DBOS.step()
def increment(x: int) -> int:
    return x + 1


@DBOS.workflow()
def fan_out(count: int) -> list[int]:
    queue = DBOS.retrieve_queue("tasks")
    handles = [queue.enqueue(increment, x) for x in range(count)]
    return [handle.get_result(polling_interval_sec=_POLL_SECONDS) for handle in handles]


@DBOS.workflow()
def chain(count: int) -> int:
    last = 0
    for _ in range(count):
        last = increment(last)
    return last


if __name__ == "__main__":
    DBOS(config={"name": "bench"})
    DBOS.launch()
    DBOS.register_queue("tasks", polling_interval_sec=_POLL_SECONDS)
    work.time_workflows(fan_out, chain)
    DBOS.destroy()
