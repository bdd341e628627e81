"""Turns a workflow written in Python into a Dispatch.

The public API is in `tasks`, `workflows`, `commands`, `sleeps`, `approvals`, `templates`, `stages`,
`handles`, `sequences` and `options`. Inside a workflow, calling a task returns a placeholder from `pending`.
Workers import these modules too, so they need only the standard library. The rest loads when a workflow is
built:

- The graph: `dispatches` runs the workflow's body, and `builder` records each call as a task, with arguments
  from `converter`. `additions` does the same for `Run.add`. `deployments` makes a DispatchTemplate instead.
- The code: `code` decides how a function is sent to workers. It goes by name, with its module in a zip
  archive (`bundle`); as source text (`extraction`); or as a pickle (`packing`).
- The variables: `captures` finds the globals and closures that a function uses. `module_state` tells which
  have changed since import, and `checksums` since the last call. `shared_state` and `random_streams` refuse
  state that separate processes cannot share.
- Reuse: `code_dependencies` finds the code whose edits invalidate a cached result. `legacy_keys` and
  `legacy_digests` let a retry reuse what release 0.1 recorded.
"""
