"""What becomes of a job once it has a worker. `model.job_states` has the transitions.

`assignments` sends it, `attempts` takes its end, `retries` decides on another attempt, and `progress` adds
the outcome to its node. `recovery` rebuilds jobs after a restart. `gangs`, `services`, `children` and
`setups` hold the rules of those features.
"""
