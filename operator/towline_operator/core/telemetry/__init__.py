"""What people are told of a run: `spans` for the trace, `notices` for Events, and the `timeline` of each
Node.

Nothing here affects scheduling.
"""
