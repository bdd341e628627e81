"""The child process in which user code runs. It needs only the standard library and cloudpickle.

`serving` is the main loop: for each order it loads the `code`, resolves the `arguments`, calls the task, and
encodes its `results` or `failures`. `usage` measures it, and `stacks` says where it is. `protocol` defines
the messages. The agent imports that module and a few others from here, but none that unpickles.
"""
