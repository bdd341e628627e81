"""The worker: an agent, and the child processes in which tasks run."""
