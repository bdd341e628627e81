"""What the tests of campaigns share, here and on a cluster."""

import json

import towline

ENSEMBLE = "examples/ensemble/ensemble.py:ensemble"
ROUNDS = [1, 1, 2, 2, 2, 3, 3, 3]

# For `spec.source`. `note` leaves a line for each start, which no record of Towline's could hide.
SOURCE = """
import os, pathlib, time

def note(text):
    with open(os.path.join(os.environ["FOLDER"], "starts"), "a") as file:
        print(text, file=file)
    return text

def hold(name):
    note(name)
    while not pathlib.Path(os.environ["FOLDER"], name).exists():
        time.sleep(0.02)
    return name

def same(value):
    return value

def fail(message="no good"):
    raise ValueError(message)
"""


def task(name, call, *args, **fields):
    return {"name": name, "call": call, "args": list(args), **fields}


def node(dispatch, name, definition):
    spec = {"dispatch": dispatch, "task": name, "definition": definition}
    return {"apiVersion": "towline.dev/v1alpha1", "kind": "Node", "metadata": {"name": name}, "spec": spec}


def documents(*resources):
    return "\n---\n".join(map(json.dumps, resources))


def phases(run):
    return {each.name: each.status.phase for each in run.tasks()}


def latest_local():
    try:
        return towline.get_run("@latest", local=True)
    except towline.NotFound:
        return None


def ensemble_work(run, depth=1):
    """Whether it was reused, for each simulation and analysis that has succeeded, by task and round."""
    steps = (each for each in run.tasks() if each.name.endswith(("/simulate", "/analyse")))
    work = {(each.name, depth): bool(each.status.reused_from) for each in steps if each.status.is_good}
    for child in run.children():
        work |= ensemble_work(child, depth + 1)
    return work


def is_midway(run):
    """Whether a child workflow of the ensemble has finished some of its work."""
    return any(child.snapshot.status.tasks.succeeded >= 2 for child in run.children())


def assert_nothing_was_repeated(first, second):
    before, after = ensemble_work(first), ensemble_work(second)
    ran_again = {step for step, reused in after.items() if not reused}
    assert any(depth > 1 for _, depth in before) and len(before) < 2 * sum(ROUNDS)
    assert not ran_again & before.keys()
    assert len(ran_again) + len(before) == 2 * sum(ROUNDS)
