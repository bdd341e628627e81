"""What a task is given.

`results` evaluates references to other tasks' results, and `definitions` builds the messages that describe a
task to a worker. `retry_keys` and `cache_keys` identify a job by its code and inputs.
`webhooks` words a notification.
"""
