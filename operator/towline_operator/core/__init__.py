"""Every scheduling rule. The core does no I/O and reads no clock: `Scheduler.step` takes events, and returns
commands.

Each package imports only those after it:

    schedules     which instants of a DispatchSchedule get a run; it has a `step` of its own
    runs          a Dispatch, from admission through its dependencies to its end
    pools         workers: which one gets a job, work stealing, and autoscaling
    jobs          what a slot runs: assignment, attempts, retries, and recovery after a restart
    persistence   what is written to the API server, and when
    queue         the order of waiting jobs, and where each may run
    inputs        the values that a task is given, and the keys by which a cache or a retry knows it
    telemetry     spans, Events and timings
    model         the state, the events and the commands
"""
