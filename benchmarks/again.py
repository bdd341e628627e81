"""Prints the milliseconds of twelve calls of `workflow.run()`. Only the last comes after a pause."""

import json
import time

import towline


@towline.task
def increment(x: int) -> int:
    return x + 1


@towline.workflow
def twice(x: int) -> int:
    return increment(increment(x))


if __name__ == "__main__":
    taken = []
    for x, pause in enumerate([0] * 11 + [1]):
        time.sleep(pause)
        started = time.perf_counter()
        assert twice.run(x) == x + 2
        taken.append(1000 * (time.perf_counter() - started))
    print(json.dumps(taken))
