"""Each part of the core's state is changed by one package, and a job's transitions are written down once."""

import ast
import dataclasses
import re
from pathlib import Path

import pytest

import towline_operator
from towline_operator.core.model import job_states, node, run, worker
from towline_operator.core.model.job import Job
from towline_operator.core.model.job_states import JobState

OPERATOR = Path(towline_operator.__file__).parent
MUTATORS = {
    "add",
    "append",
    "clear",
    "difference_update",
    "discard",
    "extend",
    "pop",
    "popitem",
    "remove",
    "setdefault",
    "update",
}
RECORDS = {"node": (node, node.Node), "run": (run, run.Run), "worker": (worker, worker.Worker)}
SHARED = {("run", "blockers"), ("run", "status")}
ONLY_BY_METHODS = {("node", "jobs"), ("node", "phase"), ("job", "state")}


def owners():
    """The package that a docstring names, by the last two words of an expression like `node.flow.unmet`."""
    found = {}
    for name, (module, record) in RECORDS.items():
        for field in dataclasses.fields(record):
            part = getattr(module, field.type, None)
            owner = dataclasses.is_dataclass(part) and re.search(r"Owned by `(\w+)`", part.__doc__)
            for inner in dataclasses.fields(part) if owner else ():
                found[field.name, inner.name] = owner[1]
            found[name, field.name] = re.search(r"owned by `(\w+)`", record.__doc__)[1]
    return {key: owner for key, owner in found.items() if key not in SHARED} | dict.fromkeys(
        ONLY_BY_METHODS, "model"
    )


def changed_in(path):
    for each in ast.walk(ast.parse(path.read_text())):
        if isinstance(each, ast.Attribute | ast.Subscript) and not isinstance(each.ctx, ast.Load):
            target = each.value if isinstance(each, ast.Subscript) else each
        elif isinstance(each, ast.Call) and getattr(each.func, "attr", None) in MUTATORS:
            target = each.func.value
        else:
            continue
        yield tuple(ast.unparse(target).split(".")[-2:])


def test_each_part_of_the_state_is_changed_only_by_the_package_that_owns_it():
    owner_of, modules = owners(), (OPERATOR / "core").rglob("*.py")
    changes = [(path, key) for path in modules for key in changed_in(path) if key in owner_of]
    assert {owner_of[key] for _, key in changes} >= {
        "runs",
        "pools",
        "jobs",
        "persistence",
        "queue",
        "inputs",
    }
    assert [
        (path.name, key) for path, key in changes if path.parent.name not in (owner_of[key], "model")
    ] == []


def test_nothing_outside_the_core_reads_its_state():
    outside = (path for path in OPERATOR.rglob("*.py") if "core" not in path.relative_to(OPERATOR).parts)
    assert [path.name for path in outside if "core.state" in path.read_text()] == []


def test_a_transition_that_is_not_in_the_table_is_refused():
    with pytest.raises(RuntimeError, match="from FINISHED to QUEUED"):
        Job(None, None, JobState.FINISHED).move_to(JobState.QUEUED)


def test_the_manual_has_the_table_of_transitions():
    manual = (Path(__file__).parents[2] / "docs/job-states.md").read_text()
    assert manual == job_states.markdown(), "run `make crds`"
