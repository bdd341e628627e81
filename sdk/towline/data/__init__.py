"""Encodes arguments, results and files, so that they can be sent and stored.

`encoded` defines the format and never unpickles, so the operator can use it. `values` converts between it and
Python objects, helped by `exceptions`, and by `equality` for cache keys. `archives` packs files and
directories.
"""
