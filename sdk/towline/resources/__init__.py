"""The pydantic models of the custom resources: `dispatch`, `template`, `schedule`, `node` and `pool`.

A task's fields are in `task`, and shared field types in `fields`. `problems` turns validation errors into
messages, and `cel_rules` has the checks that the API server makes. `make crds` generates the CRDs (`crds`)
and the manual's reference (`reference`) from the models, so the docstring of a model or a field is text for
users.
"""
