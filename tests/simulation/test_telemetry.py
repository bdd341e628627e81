"""What records, spans, meters and notices say, against what the simulated workers really did."""

from collections import Counter

import pytest
from tests.simulation.api import NAMESPACE
from tests.simulation.test_campaigns import returning
from tests.simulation.world import World, task, tasks

from towline.protocol import names
from towline.resources.node import Segment
from towline_operator.core.model.events import Key

FOREVER = 1e6
TRACE, SPAN = "ab" * 16, "cd" * 8
RETRIES = {"retries": {"onError": 20, "backoff": "1s", "maxBackoff": "1s"}}


def items(world, dispatch, name):
    records, digest = {}, dispatch.node(name).items.segment
    while digest:
        segment = Segment.model_validate_json(world.stored_object(dispatch, digest))
        records, digest = segment.records | records, segment.previous
    return records


def finish(world, dispatch):
    world.finish(dispatch)
    world.run_for(1)
    return dispatch


def meter(world):
    return world.operator.core.state.pools[Key(NAMESPACE, "default")].metrics


def assert_unbroken(world, above=""):
    """Each span is there once, in one trace, and so is its parent."""
    ids = [names.span_id(span.dispatch.uid, span.key) for span in world.spans]
    parents = [
        span.trace.parent if span.parent is None else names.span_id(span.dispatch.uid, span.parent)
        for span in world.spans
    ]
    assert len(set(ids)) == len(ids)
    assert [parent for parent in parents if parent not in ids] == [above]
    assert len({span.trace.id for span in world.spans}) == 1


# Records


@pytest.mark.parametrize("fields", [{}, {"forEach": {"range": 1}}, {"gang": {"size": 2}}])
def test_earlier_attempts_stay_on_record_across_a_restart(world, fields):
    world.warm(2)
    dispatch = world.apply([task("flaky", 1, fails=2, fields=RETRIES | fields)])
    world.run_for(1.5)
    world.start_operator()
    finish(world, dispatch)
    record = items(world, dispatch, "flaky")[0] if fields else dispatch.node("flaky")
    *failed, last = [each for each in world.attempts if not each.index]
    assert [(each.attempt, each.worker, each.started_at, each.reason) for each in record.history] == [
        (number, each.worker.name, pytest.approx(each.started, abs=1e-5), "Exception")
        for number, each in enumerate(failed, 1)
    ]
    assert (record.attempt, record.started_at) == (3, pytest.approx(last.started, abs=1e-5))


def test_only_the_latest_attempts_are_kept_and_cancelling_keeps_them(world):
    world.warm(1)
    dispatch = world.apply([task("flaky", 0.1, fails=99, fields=RETRIES)])
    world.run_until(lambda: len(world.attempts) == 12)
    world.run_for(0.5)
    world.patch(dispatch, cancel=True)
    assert [each.attempt for each in finish(world, dispatch).node("flaky").history] == list(range(3, 13))


def test_each_worker_s_arrival_is_on_record_once_though_the_operator_restarts(world):
    pods = world.warm(2, slots=2)
    dispatch = world.apply([task("flaky", 1, fails=1, fields=RETRIES), *tasks(12, 2)])
    world.run_for(1.5)
    world.start_operator()
    world.run_for(3)
    world.start_operator()
    nodes = [status for status, _ in finish(world, dispatch).nodes.values() if status.arrival]
    assert sorted(status.worker for status in nodes) == sorted(pod.name for pod in pods)
    for status in nodes:
        pod = world.pods[Key(NAMESPACE, status.worker)]
        assert status.arrival.requested_at == pytest.approx(pod.created_at, abs=0.01)
        assert status.arrival.ready_at == pytest.approx(pod.connected_at, abs=0.01)
        assert status.arrival.slots == 2
    assert all(status.queued_at <= status.started_at for status, _ in dispatch.nodes.values())


def test_an_item_says_when_it_was_queued_only_if_that_was_after_its_task(world):
    world.warm(3)
    first = task("a", [1, 5], fields={"forEach": {"range": 2}})
    dispatch = finish(world, world.apply([first, task("b", 1, fields={"forEach": {"$each": "a"}})]))
    before, after = items(world, dispatch, "a"), items(world, dispatch, "b")
    for index in range(2):
        assert before[index].queued_at is None
        assert before[index].finished_at <= after[index].queued_at <= after[index].started_at


def test_a_stolen_item_says_so_in_its_record_its_span_and_the_meter(world):
    (holder,) = world.warm(1, prefetch=100)
    dispatch = world.apply([task("map", 10, fields={"forEach": {"range": 2}})])
    world.run_for(0.1)
    (thief,) = world.warm(2)
    records = items(world, finish(world, dispatch), "map")
    assert (records[0].steal, records[1].steal.source, records[1].steal.target) == (
        None,
        holder.name,
        thief.name,
    )
    (event,) = (event for span in world.spans for event in span.events)
    assert (event.name, dict(event.attributes)["towline.to"]) == ("steal", thief.name)
    assert meter(world).steals == {"moved": 1, "refused": 0, "lost": 0}


# Traces


def test_one_trace_goes_on_from_the_submitter_through_restarts_retries_and_children(world):
    world.warm(2)
    inner = [task("leaf", 3, fails=1, fields=RETRIES), task("map", 1, fields={"forEach": {"range": 4}})]
    dispatch = world.apply([returning("top", inner)], traceparent=f"00-{TRACE}-{SPAN}-01")
    for _ in range(3):
        world.run_for(2.3)
        world.start_operator()
    finish(world, dispatch)
    assert_unbroken(world, SPAN)
    assert {each.status.trace_id for each in world.dispatches.values()} == {TRACE}
    assert {span.key for span in world.spans if span.left_queue} == {each.id for each in world.attempts}
    assert [span.name for span in world.spans for event in span.events if event.name == "retry"] == ["leaf"]


def test_the_spans_that_a_killed_operator_had_not_sent_are_made_again():
    world = World(after_crash=True)
    world.warm(4, prefetch=0)
    chain = [task("old", 1), task("a", 4, after=["old"]), task("b", 0.5, after=["a"])]
    wide = task(
        "map", [5.2, 5.3, 20], fails=[0, 1, 0], fields={"forEach": {"range": 3}, "toleratedFailures": 1}
    )
    dispatch = world.apply([*chain, wide])
    world.run_for(5)
    sent = len(world.spans)
    world.run_for(1)
    unsent, world.spans = world.spans[sent:], world.spans[:sent]
    world.start_operator()
    finish(world, dispatch)

    def content(span):
        return span.key, span.parent, span.shared, span.attributes, span.error, span.links

    assert {span.name for span in unsent} == {"a", "b", "map"}
    assert all(content(span) in map(content, world.spans) for span in unsent)
    assert_unbroken(world)


def test_a_submitter_who_does_not_sample_gets_no_span_from_any_level(world):
    dispatch = world.apply([returning("top", tasks(1))], traceparent=f"00-{TRACE}-{SPAN}-00")
    assert (finish(world, dispatch).status.trace_id, world.spans) == (TRACE, [])


def test_dependencies_are_links_up_to_a_cap(world):
    world.warm(2)
    graph = [*tasks(40), task("map", fields={"forEach": {"range": 2}}), task("off", fields={"when": False})]
    graph += [task("few", after=["t0", "map", "off"]), task("many", after=[f"t{n}" for n in range(40)])]
    finish(world, world.apply(graph))
    by_key = {span.key: span.name for span in world.spans}
    links = {span.name: sorted(by_key[key] for key in span.links) for span in world.spans}
    assert (links["few"], len(links["many"])) == (["map", "t0"], 32)


def test_a_wide_for_each_is_sampled_evenly_and_keeps_its_failures():
    world = World(traced_items=10)
    fields = {"forEach": {"range": 95}, "toleratedFailures": 9}
    finish(world, world.apply([task("map", 0.01, fails=[n in (7, 33) for n in range(95)], fields=fields)]))
    traced = sorted(span.attributes["towline.index"] for span in world.spans if span.left_queue)
    assert traced == sorted([*range(0, 95, 10), 7, 33])
    assert_unbroken(world)


def test_deleting_a_dispatch_closes_its_trace(world):
    world.warm(2)
    dispatch = world.apply([task("map", [0.1, FOREVER], fields={"forEach": {"range": 2}})])
    world.run_for(1)
    world.delete(dispatch)
    world.run_for(5)
    assert_unbroken(world)
    assert [span.attributes.get("error.type") for span in world.spans] == [
        None,
        "Cancelled",
        None,
        "Cancelled",
    ]


# Meters and notices


def test_meters_and_notices_tell_what_happened(world):
    world.warm(1)
    graph = [task("lost", 5), task("bad", 1, fails=9, after=["lost"])]
    dispatch = world.apply(graph)
    world.run_for(1)
    world.kill(world.attempts[0].worker)
    world.run_for(3)
    world.patch(dispatch, suspend=True)
    world.run_for(10)
    world.patch(dispatch, suspend=False)
    finish(world, dispatch)
    assert +Counter(meter(world).attempts) == {"succeeded": 1, "lost": 1, "failed": 1}
    assert meter(world).durations.total == pytest.approx(7, abs=0.2)
    assert (meter(world).workers_lost, sum(meter(world).startups.counts)) == (1, 2)
    assert [each.reason for each in world.notices if each.subject == dispatch.ref] == [
        *("Started", "WorkerLost", "TaskRetrying", "Suspended", "Resumed", "TaskFailed", "Failed")
    ]
    assert [each.reason for each in world.notices if each.subject != dispatch.ref] == [
        *("WorkerStarted", "WorkerLost", "WorkerStarted")
    ]
