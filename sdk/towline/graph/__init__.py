"""Compiles a Dispatch's spec into a checked graph. `towline lint` and the operator share it."""

from towline.graph.compiler import compile_graph, extend, names_needed, too_many_edges
from towline.graph.linker import store_url
from towline.graph.model import ALL_TASKS, FileInput, Graph, Vertex
from towline.graph.packing import pack_tasks, unpack_tasks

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
    "too_many_edges",
    "unpack_tasks",
]
