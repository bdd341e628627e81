"""The child process in which user code runs. It needs only the standard library and cloudpickle."""
