"""Compiles a Dispatch's spec into a checked graph. The client and the operator both use it.

`compiler` builds the `model`, with `linker` resolving each task's references. `packing` compresses the tasks
of a large graph, `templates` expands a spec that names one, and `evaluation` fills in references.
"""

from towline.graph.compiler import compile_graph, extend, names_needed, too_many_edges
from towline.graph.linker import store_url, stored_at
from towline.graph.model import ALL_TASKS, FileInput, Graph, Vertex
from towline.graph.packing import pack_tasks, stored_digest, unpack_tasks

__all__ = [
    "ALL_TASKS",
    "FileInput",
    "Graph",
    "Vertex",
    "compile_graph",
    "extend",
    "names_needed",
    "pack_tasks",
    "store_url",
    "stored_at",
    "stored_digest",
    "too_many_edges",
    "unpack_tasks",
]
