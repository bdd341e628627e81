"""The worker: an agent that talks to the operator, and the runner processes in which user code runs.

Work flows down these layers, and each imports only those below it:

    agent/      starts the worker, and acts on each message from the operator
    execution/  queues assignments, and takes each from its start to its outcome
    processes/  starts, reuses and stops runner processes
    storage/    moves inputs, results, code and logs to and from the store
    link.py     keeps the WebSocket to the operator open
    image/      adapts the worker to an image that was not built for Towline
    runner/     is the program in a runner process, and the only place that loads user code
"""
