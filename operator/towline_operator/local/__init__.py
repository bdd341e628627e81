"""The local shell: one Dispatch on this machine, with subprocesses as workers and SQLite as the record.

`shell` connects the engine to `records` and `workers`, and runs it until the Dispatch ends.
"""
