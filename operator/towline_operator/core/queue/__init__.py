"""Jobs that wait for a worker.

`queues` holds them in order, and `fairness` says whose turn it is. `eligibility`, `capacity` and `holds` say
where and whether a job may start, and `estimates` how long it will take.
"""
