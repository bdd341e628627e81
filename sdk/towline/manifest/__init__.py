"""Reads manifests as kubectl does, checks them, and prepares them for sending.

`reader` is the entry point. `decoding`, `documents` and `scalars` parse the file; `object_meta`,
`graph_limits` and `reference_typos` check it. The result is a `submission`, which `parameters`, `inputs` and
`templates` fill in, and which `writer` can print as YAML.
"""
