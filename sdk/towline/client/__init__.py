"""Starts runs and reads them, on this machine or on a cluster. It is synchronous, and has no event loop.

`run.Run` is the handle that users hold. It works through `tasks`, `logs`, `control`, `retrying` and
`downloads`, on a `backend.Backend` that `connecting` chooses:

- `local` keeps runs under `TOWLINE_HOME`, and starts an `engine` process for each.
- `cluster` calls the API server (`api`, `credentials`, `connections`), and through it the operator
  (`gateway`, `port_forward`).
"""
