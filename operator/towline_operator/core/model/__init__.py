"""The core's data, with no rules.

`events` come in and `commands` go out; with `config` and `metrics` they are all that code outside the core
may import. `state` holds each `run`, `node`, `job`, `pool` and `worker`, and `job_states` is the state
machine of a job.
"""
