"""The life of a Dispatch.

`admission` accepts it, with its `templates`, `starting` compiles it, and `building` makes its nodes.
`dependencies` finds the nodes whose parents are recorded, and `release` gives them jobs, unless `reuse` has
an earlier outcome or they are `sleeps` or `approvals`. `write_results` goes on from each write that the API
server has answered. `termination` ends the run, after its `notifications`, and `removal` drops it from the
scheduler. Later, `retention` archives and deletes the Dispatch.
"""
