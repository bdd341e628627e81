"""What the report advises on `resources`, given what a task used."""

import pytest

from towline.client.backend import Snapshot
from towline.client.tasks import TaskState
from towline.graph import compile_graph
from towline.profile import resource_use
from towline.profile.history import history_of
from towline.profile.jobs import job_of
from towline.profile.reading import RunRecords
from towline.resources.node import Error, NodeStatus, Usage

MIB = 2**20


def row_of(resources, cpu_seconds, mebibytes, reason=None, seconds=10):
    graph = compile_graph({"tasks": [{"name": "fit", "command": ["true"], "resources": resources}]}, None)
    status = NodeStatus(phase="Failed" if reason else "Succeeded", started_at=1, finished_at=1 + seconds)
    status.usage = Usage(cpu_seconds=cpu_seconds, peak_memory=mebibytes * MIB)
    status.error = reason and Error(reason=reason, message="")
    run = {"metadata": {"name": "r", "uid": "u"}, "status": {"phase": status.phase, "startedAt": 1}}
    states, jobs = {"fit": TaskState("fit", (), status)}, {"fit": [job_of(status, None)]}
    (row,) = resource_use.by_kind(history_of(RunRecords(Snapshot.of(run), graph, states, jobs), 100))
    return row


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (({}, 9, 40), {}),
        (({"cpu": 2, "memory": "1Gi"}, 18, 700), {}),
        (({}, 39, 800), {"cpu": "4", "memory": "1Gi"}),
        (({"cpu": 1, "memory": "1Gi"}, 25, 1000), {"cpu": "3", "memory": "1280Mi"}),
        (({"cpu": 8, "memory": "16Gi"}, 3, 400), {"cpu": "500m", "memory": "512Mi"}),
        (({"cpu": 8, "memory": "16Gi"}, 3, 400, "Exception"), {}),
        (({"memory": "1Gi"}, 3, 400, "OutOfMemory"), {"memory": None}),
        (({"cpu": 8}, 0.01, 40, None, 0.1), {}),
    ],
)
def test_advice_follows_what_was_used(arguments, expected):
    assert {each["resource"]: each["value"] for each in row_of(*arguments)["advice"]} == expected


def test_a_very_short_task_has_no_number_of_cores():
    assert (row_of({}, 0.001, 25, seconds=0.01)["cores"], row_of({}, 5, 25)["cores"]) == (None, 0.5)
