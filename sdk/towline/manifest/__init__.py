"""Reads manifests as kubectl does, checks them, and prepares them for sending.

`reader` is the entry point. `decoding`, `documents` and `scalars` parse the file; `object_meta`,
`graph_limits`, `reference_typos`, `schedules` and `template_uses` check it. Its `contents` make a
`deployment` or a `submission`, which `parameters`, `inputs` and `literals` fill in, and `writer` can print.
"""
