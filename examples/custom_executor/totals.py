"""Runs each item in a database that a custom executor names from `task_metadata`.

towline run examples/custom_executor/totals.py:totals
"""

from scratch import ScratchDatabase

import towline


@towline.task(executor={"use": ScratchDatabase, "options": {"schema": "CREATE TABLE numbers (n INTEGER)"}})
def sum_up_to(limit, database):
    """The executor supplies `database`."""
    database.executemany("INSERT INTO numbers VALUES (?)", ((n,) for n in range(1, limit + 1)))
    return database.execute("SELECT sum(n) FROM numbers").fetchone()[0]


@towline.workflow
def totals():
    return sum_up_to.map([10, 100, 1000])


if __name__ == "__main__":
    print(totals.run())  # on the cluster: totals.submit().result()
