"""Encodes arguments, results and files, so that they can be sent and stored.

`encoded` defines the format and never unpickles, so the operator can use it. `values` converts between it and
Python objects, helped by `exceptions`, and by `equality` for cache keys. `spool` writes a large one to its
file, and `buffers` lays a pickle out so that its arrays can be mapped. `archives` packs files and
directories.
"""
