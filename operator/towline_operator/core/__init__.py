"""The scheduler: events in, commands out, and no I/O."""
