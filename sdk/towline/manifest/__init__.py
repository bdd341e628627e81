"""Reads manifests as kubectl does, checks them, and prepares them for sending.

`reader.read` is the entry point, and returns a `contents.Manifest`. `decoding`, `documents` and `scalars`
parse the file; `object_meta`, `graph_limits`, `reference_typos`, `schedules` and `template_uses` check it.

A Manifest becomes a `submission` (one run, with its uploads) or a `deployment` (templates, schedules and
pools). `parameters`, `inputs` and `literals` add `-p` options, local files and Python values to those, and
`writer` prints them as YAML.
"""
