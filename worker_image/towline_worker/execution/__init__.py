"""Runs assignments. `slots` queues them and starts each as an `attempt`, or several short ones as a `batch`.

`setups` runs setup steps and `readiness` probes services. All four kinds of work extend `activity.Activity`,
which borrows a runner process and answers its requests. `url_files` fetches and publishes for an attempt,
and `webhooks` posts a notification. `stacks` answers `towline stack`, and `debugging` is the process of
`towline debug`.
"""
