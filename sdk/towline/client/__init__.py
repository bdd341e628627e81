"""The client: starts runs and reads them, here or on a cluster. It is synchronous, so any loop may use it."""
