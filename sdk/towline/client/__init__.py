"""Starts runs and reads them, on this machine or on a cluster. It is synchronous, and has no event loop.

`run.Run` is the public class. Its base, in `run_reader`, reads a run's status, graph and stored objects, and
`logs`, `control`, `retrying` and `downloads` implement its longer methods. All go through a
`backend.Backend`, which `connecting` chooses:

- `local` keeps runs under `TOWLINE_HOME`, and starts an `engine` process for each.
- `cluster` calls the API server (`api`, `credentials`, `connections`), and through it the operator
  (`gateway`, `port_forward`).
"""
