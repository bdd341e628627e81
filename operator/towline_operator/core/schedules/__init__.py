"""DispatchSchedules: which instants get a run. `timekeeper.Timekeeper` is the interface.

It is a state machine beside the `Scheduler`, and shares no state with it. Of a run it knows only what the
Dispatch's metadata and status say. `messages` has its events and commands, and `state` what it remembers.
`specs` takes in edits, `instants` decides on each instant, `history` follows the runs, and `requests`
orders the writes.
"""
