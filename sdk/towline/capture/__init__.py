"""Pickles code that workers cannot import, with the variables that it uses.

`origins` tells whether an object can be imported. `definitions` and `reducers` pickle those that cannot, and
`digests` hashes them. On a worker, `namespaces` and `settings` set up each call's state, and `pools` passes
code on to `multiprocessing`.

Workers load this package, so it needs only the standard library and cloudpickle. Stored pickles name its
functions, so these cannot be moved or renamed.
"""
