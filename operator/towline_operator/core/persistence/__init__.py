"""What is written to the API server, and when.

`statuses` renders the state as the three resources, `recording` schedules the writes, and `responses` tracks
their answers. `counters` hands out values that are recorded ahead.
"""
