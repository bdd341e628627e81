"""The worker's main process. `main` builds its parts and runs them until it is time to exit.

`agent` handles each message from the operator, so a new kind of message starts there.
"""
