"""Turns a workflow written in Python into a Dispatch.

Users call `tasks`, `commands`, `sleeps`, `approvals`, `templates`, `workflows`, `stages`, `handles`,
`sequences` and `options`, and get `pending` results. Workers import these too, so they need only the standard
library. The rest loads when a workflow is built:

- `deployments` makes a template of a workflow, whose `arguments` are converted by their annotations.
- `dispatches` runs the workflow's body, and `builder` records each call as a task (`additions`, for an open
  run). `result_types` reads annotations for it, and `sent_files` uploads the caller's files.
- `code` decides how a function is sent: by name, with its module in the `bundle`; as source (`extraction`);
  or as a pickle (`packing`).
- `captures` finds the variables that must go with it. `module_state` and `module_text` tell which have
  changed since import, and `checksums` since the last call. `shared_state` (using `accesses`) and
  `random_streams` refuse state that separate processes cannot share.
- `code_dependencies` finds the code that counts for a task's version. `legacy_keys` and `legacy_digests` let
  a retry reuse what release 0.1 recorded.
"""
