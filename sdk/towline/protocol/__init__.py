"""What the client, the operator and the worker must agree on.

`wire` has the messages between operator and worker, `tls` how a worker verifies the operator, and `runtime`
the layout of the worker's files. `names`, `limits` and `formats` hold derived names, limits and format
versions. `references`, `source_index` and `yaml_hints` read parts of a spec.
"""
