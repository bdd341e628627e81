"""Workers, and the jobs that they get.

`specs` reads a WorkerPool, `workers` follows each pod and its messages, and `caches` the objects that it has.
`placement` hands out queued jobs, and `stealing` moves those that have not started. `autoscaler` meets the
`demand`. `feasibility` fails what can never run, and `explain` says what the rest waits for.
"""
