"""The Kubernetes shell: it turns objects into events, and commands into requests. It decides nothing.

`service` starts everything once `lease` has won the leader election. `watching` and `informer` follow the
objects, `records` and `nodes` write statuses, `schedules` creates runs, and `pods` manages workers.
`transfer_process` keeps large values out of the process that schedules.
"""
