"""The task whose items are an executor's calls. There is one for each set of options."""

import json
from typing import Any

from towline.authoring.builder import Builder
from towline.authoring.code import Code
from towline.data import encoded
from towline.errors import InvalidWorkflow
from towline.graph import compile_graph
from towline.manifest.submission import Json, Submission
from towline.protocol import names
from towline.resources.problems import Invalid

# These order tasks in a graph, or make several jobs of one.
_NOT_FOR_CALLS = ("runOn", "gang", "group", "when", "runIf", "toleratedFailures", "service", "stdout")


def define(options: Json, submission: Submission) -> tuple[str, Json, dict[int, Any]]:
    """The task's name, its definition, and the class of its executor, whose module workers need."""
    if refused := [name for name in _NOT_FOR_CALLS if options.get(name) is not None]:
        raise TypeError(f"the calls of an executor cannot have the option {refused[0]}")
    given = {key: value for key, value in options.items() if value is not None}
    stem = str(given.pop("name", "calls"))
    use = given.get("executor", {}).get("use")
    invocation = {"call": names.EXECUTOR_CALL, "args": [{"$item": "value"}], "forEach": {"open": True}}
    try:
        # A submission reads each input file once, and these may have changed since other options named them.
        own = Submission({}, uploads=submission.uploads, given_directory=submission.directory)
        fields = Builder(own, Code(own)).task_fields(stem, given, invocation)
        fields.pop("name", None)
        # A failed call raises from its future, and must not fail the run.
        definition = invocation | fields | {"toleratedFailures": "100%"}
        compile_graph({"open": True, "tasks": [definition | {"name": stem}]})
    except Invalid as invalid:
        raise InvalidWorkflow(str(invalid)) from None
    suffix = encoded.digest_of(json.dumps(fields, sort_keys=True).encode())[:8]
    return f"{stem}-{suffix}" if fields else stem, definition, {id(use): use} if isinstance(use, type) else {}
