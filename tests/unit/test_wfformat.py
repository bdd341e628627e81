import gzip
import json

import pytest
from benchmarks import wfformat

from towline.graph import compile_graph

DIAMOND = {"A_1": ([], 1), "b.1": (["A_1"], 2), "c": (["A_1"], 3), "d": (["b.1", "c"], 0)}


@pytest.fixture
def steps(tmp_path):
    workflow = {
        "specification": {
            "tasks": [{"id": name, "parents": parents} for name, (parents, _) in DIAMOND.items()]
        },
        "execution": {
            "tasks": [{"id": name, "runtimeInSeconds": time} for name, (_, time) in DIAMOND.items()]
        },
    }
    path = tmp_path / "diamond.json.gz"
    path.write_bytes(gzip.compress(json.dumps({"workflow": workflow}).encode()))
    return wfformat.read(path)


@pytest.mark.parametrize(("slots", "hop", "makespan"), [(1, 0, 6), (2, 0, 4), (2, 0.5, 5)])
def test_the_ideal_makespan_counts_slots_and_hops(steps, slots, hop, makespan):
    assert wfformat.ideal_makespan(steps, slots, hop) == makespan


def test_a_recorded_graph_becomes_a_dispatch_of_scaled_sleeps(steps):
    graph = compile_graph(wfformat.dispatch("diamond", wfformat.scaled(steps, seconds=2, slots=2))["spec"])
    assert [vertex.parents for vertex in graph.vertices] == [(), (0,), (0,), (1, 2)]
    assert [vertex.task.args for vertex in graph.vertices] == [[0.5], [1], [1.5], [0]]
    assert [vertex.task.expected_duration for vertex in graph.vertices] == [0.5, 1, 1.5, 0]
