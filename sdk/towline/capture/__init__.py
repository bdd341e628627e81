"""Moves code that cannot be imported, and the variables that code uses, between processes.

Workers load this package, so it needs only the standard library and cloudpickle. Pickles name its functions.
"""
