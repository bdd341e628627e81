"""The local shell: one Dispatch on this machine, with subprocesses as workers and SQLite as the record."""
