"""Checks a DispatchSchedule of a file, through the run that it would make."""

from typing import Any

from towline.graph import compile_graph, scheduled_runs
from towline.manifest import inputs
from towline.manifest.submission import Submission
from towline.protocol import limits
from towline.resources.problems import Invalid, validate
from towline.resources.schedule import DispatchScheduleSpec

_ANY_INSTANT = 1_800_000_000


def sample_run(spec: Any) -> dict[str, Any]:
    """The spec of one of its runs. Raises `Invalid`, with places in the schedule."""
    if limits.is_too_deep(spec):
        raise Invalid(
            [(("spec",), f"the spec is nested more than {limits.NESTING} deep, which is the limit")]
        )
    if problem := limits.oversized(limits.stored_size(spec), limits.SPEC_BYTES):
        raise Invalid([(("spec",), f"{problem}, or put the graph in a template")])
    return scheduled_runs.run_spec(
        validate(DispatchScheduleSpec, spec, ("spec",)), spec["dispatch"], _ANY_INSTANT
    )


def check(spec: Any) -> None:
    """Raises `Invalid`, with places in the schedule."""
    run = sample_run(spec)
    try:
        for part in (*run.get("tasks", ()), run.get("defaults")):
            for path, _ in inputs.local_files(part):
                raise Invalid([(("spec",), f"input {path!r}: only a template can hold a file, so name one")])
        if run.get("tasks") or "packedTasks" in run:
            compile_graph(*Submission({"spec": run}).checkable())
    except Invalid as invalid:
        raise Invalid([(("spec", "dispatch", *at[1:]), text) for at, text in invalid.problems]) from None
