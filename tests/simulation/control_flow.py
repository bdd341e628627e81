"""Adds conditions, `ifSkipped`, sleeps and approvals to random graphs, and checks what came of them."""

import functools
import json
import operator
import random


def add_to(graph):
    """It has a generator of its own, so that a seed's other choices do not depend on these."""
    rng = random.Random(json.dumps(graph))
    for position, task in enumerate(graph):
        plain = [each["name"] for each in graph[:position] if _has_plain_result(each)]
        if rng.random() < 0.3:
            task["ifSkipped"] = "skip"
        used = [each for each in task["args"] if each["$from"] in plain]
        if used and rng.random() < 0.3:
            compared = {rng.choice(["eq", "ne"]): [rng.choice(used), None]}
            task["when"] = rng.choice([compared, {"not": compared}, {"all": [True, compared]}])
        if _has_plain_result(task) and not task.keys() & {"inputs", "outputs"} and rng.random() < 0.1:
            task["dependsOn"] = [*task["dependsOn"], *(each["$from"] for each in task.pop("args"))]
            task["sleep"] = rng.choice([0, "200ms", "4s"])
            if rng.random() < 0.5:
                del task["sleep"]
                task |= {"approval": {"message": "Go on?"}, "timeout": rng.choice(["1s", "1h"])}
            del task["call"], task["kwargs"]
    return graph


def decide_some(world):
    """Call now and then, as the people who are asked would."""
    for dispatch in world.dispatches.values():
        for id, (status, _) in list(dispatch.nodes.items()):
            if status.approval and status.phase == "Running" and world.random.random() < 0.6:
                world.decide(dispatch, dispatch.specs[id]["task"], approved=world.random.random() < 0.8)


def _has_plain_result(task):
    behaviour = task.get("kwargs", {})
    has_items = task.keys() & {"forEach", "gang", "runOn", "service"}
    return not (has_items or behaviour.get("stores") or behaviour.get("child"))


def _holds(dispatch, when):
    """Knows the conditions of the random graphs. Any other comparison counts as true."""
    match when:
        case {"not": inner}:
            return not _holds(dispatch, inner)
        case {"all": parts}:
            return all(_holds(dispatch, each) for each in parts)
        case {"eq": [reference, None]}:
            result = json.loads(dispatch.node(reference["$from"]).result or "null")
            return functools.reduce(operator.getitem, reference.get("path", ()), result) is None
        case {"ne": [_, None] as operands}:
            return not _holds(dispatch, {"eq": operands})
    return when is not False


def _follows_a_skipped_task(dispatch, graph, vertex):
    for parent in map(graph.vertex, vertex.parents):
        if parent.is_group:
            if _follows_a_skipped_task(dispatch, graph, parent):
                return True
        elif (status := dispatch.node(parent.task.name)) and status.phase == "Skipped" and status.is_good:
            return True
    return False


def is_wanted(dispatch, graph, vertex):
    """Whether `when` and `ifSkipped` let a task run, going by the records of its parents."""
    task = vertex.task
    skips = task.if_skipped == "skip" and task.run_if == "succeeded"
    return _holds(dispatch, task.when) and not (skips and _follows_a_skipped_task(dispatch, graph, vertex))


def check_outcome(dispatch, graph, vertex, status):
    task = vertex.task
    if task.sleep is not None and status.phase == "Succeeded" and not status.reused_from:
        assert status.finished_at - status.started_at >= task.sleep - 1e-5, "a sleep ended early"
        assert is_wanted(dispatch, graph, vertex), "a skipped task slept"
    if task.approval and status.phase == "Succeeded":
        assert dispatch.specs[vertex.id].get("decision", {}).get("approved"), "nobody approved it"
        assert is_wanted(dispatch, graph, vertex), "a skipped task asked for approval"
    has_no_other_cause = task.run_if == "succeeded" and not task.service and task.for_each is None
    if status.phase == "Skipped" and status.is_good and has_no_other_cause:
        assert not is_wanted(dispatch, graph, vertex), "a task was skipped for no reason"
