"""A throttle holds between runs, and through a failover."""

import itertools

from tests.e2e.kubectl import wait_until


def test_two_runs_share_a_key_while_the_operator_is_replaced(kubectl, witness, operator, towline, succeed):
    kubectl.pool(maxWorkers=4, slots=2)
    throttle = {"key": "database", "concurrency": 2, "rate": "5/s"}
    task = {"name": "query", "call": "hold", "forEach": {"range": 5}, "throttle": throttle}
    kubectl.dispatch("first", source=witness.source, tasks=[task])
    witness.wait_for(2)
    kubectl.dispatch("second", source=witness.source, tasks=[task])
    wait_until(lambda: kubectl.status("dp", "second").get("phase") == "Running", "the second run")
    assert "held by item 0 of 'query' of first" in succeed("explain", "second", "query")

    operator.restart()
    wait_until(
        lambda: "is held by" in towline("explain", "second", "query").stdout, "the holders to be known"
    )
    assert (len(witness.seen("starts")), len(kubectl.workers())) == (2, 1)
    witness.open_gate()
    assert [kubectl.finished(name)["phase"] for name in ("first", "second")] == ["Succeeded"] * 2
    changes = [
        (each["at"], step) for kind, step in (("starts", 1), ("ends", -1)) for each in witness.seen(kind)
    ]
    assert (len(changes), max(itertools.accumulate(step for _, step in sorted(changes)))) == (20, 2)
