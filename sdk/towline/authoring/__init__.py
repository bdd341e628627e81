"""Workflows written in Python.

A worker imports the user's modules, and with them `tasks`, `commands`, `workflows`, `stages`, `handles`,
`options` and `pending`, so those need only the standard library. The rest loads when a workflow is built.
"""
