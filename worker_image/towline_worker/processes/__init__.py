"""The agent's side of the runner processes.

`manager` chooses a process for each task and keeps some warm, `process` talks to one of them, and `children`
starts and reaps them. A process serves only tasks with the same code (`owners`) and `env` (`environments`).
`usage` samples what a process uses, and `stack_socket` asks it for its stacks. `standby` starts
a local run's first process early.
"""
