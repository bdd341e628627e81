"""The report of runs that are staged, so that the right answer is known."""

import json
import random

import pytest
from pytest import approx
from tests.integration.staged import ZERO, Stage, ran, report_of, task

from towline.client.local import LocalBackend
from towline.client.run import find_run
from towline.profile.reading import Reader
from towline.protocol import names
from towline.ui import timeline
from towline.ui.views import RunView

WARM = (-10, -5)


@pytest.fixture
def stage(tmp_path, monkeypatch):
    monkeypatch.setenv("TOWLINE_HOME", str(tmp_path))
    return Stage(tmp_path)


@pytest.fixture
def report(stage):
    def report(*tasks, **options):
        stage.add("run", *tasks, **options)
        return report_of("run").data

    return report


def savings(data):
    return {each["kind"]: round(each["saves"], 2) for each in data["advice"]}


def spent(data):
    return {part: round(seconds, 3) for part, seconds in data["time"]["criticalPath"].items() if seconds}


def path(data):
    return [(leg["task"], leg["index"]) for leg in data["criticalPath"]]


def test_each_moment_of_the_critical_path_is_put_down_to_its_cause(report):
    stages = {"fetch": 2, "setup": 0.5, "teardown": 0.5, "store": 1}
    data = report(
        task("first", ran(5, 15, queued=0, came=(1, 5))),
        task("aside", ran(15, 19, queued=0)),
        task("last", ran(24, 34, queued=16, failed=[(19, 21, "w1", "Exception")], stages=stages), "first"),
        end=35,
    )
    assert path(data) == [("first", None), ("last", None)]
    assert spent(data) == {
        "scheduling": 1 + 1,
        "podStart": 4,
        "queueing": 1 + 3,
        "retries": 5,
        "transfer": 3,
        "setup": 1,
        "running": 10 + 6,
    }
    assert data["criticalPath"][1]["behind"] == {"tasks": "aside", "count": 1}
    assert data["time"]["allTasks"]["running"] == 20
    assert data["slots"] == {"peak": 1, "busySeconds": 25, "availableSeconds": 30, "use": 0.8333}


@pytest.mark.parametrize("kind", [{"sleep": 100}, {"approval": {}}])
def test_a_sleep_or_an_approval_is_waiting_and_no_advice_is_to_speed_it_up(report, kind):
    def wait(name, start, end, *parents):
        return {"name": name, "dependsOn": list(parents)} | kind, ran(start, end, None)

    short = [wait(f"wait-{number}", 0, 1) for number in range(4)]
    data = report(*short, wait("wait-4", 0, 100), task("work", ran(100, 210, came=WARM), "wait-4"))
    assert spent(data) == {"waiting": 100, "running": 110}
    assert [each["title"] for each in data["advice"]] == ["Speed up 'work'"]


def test_no_task_queues_behind_a_sleep(report):
    nap = {"name": "nap", "sleep": 9}, ran(0, 9, None)
    data = report(nap, ({"name": "gate", "approval": {}}, ran(5, 10, None, queued=0)))
    assert [each["behind"] for each in data["criticalPath"]] == [None]


def test_the_page_names_a_runs_template_and_schedule(stage):
    uid = stage.add("run", task("a", ran(0, 1)), labels={names.SCHEDULE_LABEL: "nightly"})
    status = LocalBackend().find("run").status.to_json()
    stage.home.write_status(
        uid, status | {"templates": {"digest": "0" * 64, "name": "load", "generation": 3}}
    )
    drawn = RunView(report_of("run")).run()
    assert (drawn["template"], drawn["schedule"]) == ({"name": "load", "generation": 3}, "nightly")


def test_the_path_takes_the_parent_that_ended_last_and_not_the_longest(report):
    data = report(
        task("long", ran(0, 8, came=WARM), group="both"),
        task("late", ran(8, 9), group="both"),
        task("join", ran(9, 10), "both"),
    )
    assert path(data) == [("late", None), ("join", None)]


def test_the_path_follows_each_from_item_to_item(report):
    data = report(
        task("a", [ran(0, 1, came=WARM), ran(0, 4, "w2", came=WARM)]),
        task("b", [ran(1, 10), ran(4, 5, "w2")], forEach={"$each": "a"}),
    )
    assert path(data) == [("a", 0), ("b", 0)]
    assert spent(data) == {"running": 10}


def test_the_path_goes_through_a_child_run_whose_parent_holds_no_slot(stage):
    uid = stage.add(
        "run",
        task("decide", ran(0, 10, came=WARM, child={"name": "below", "spec": "{}"})),
        task("after", ran(10, 11), "decide"),
    )
    stage.add("below", task("inner", ran(1, 10)), start=1, parent=uid)
    data = report_of("run").data
    legs = [(leg["dispatch"], leg["task"], leg["seconds"]) for leg in data["criticalPath"]]
    assert legs == [("run", "decide", 1), ("below", "inner", 9), ("run", "after", 1)]
    assert data["slots"]["busySeconds"] == 11
    unread = report_of("run", children=0).data
    assert spent(unread) == {"running": 11} and "Child runs" in unread["notes"][0]


def test_what_follows_a_service_waits_only_until_it_is_ready(report):
    story = [{"at": ZERO + 3, "event": "Ready"}]
    data = report(
        task("server", ran(2, 10, "pod", came=(0, 2), story=story), service={}),
        task("client", ran(3, 10, came=WARM), "server"),
    )
    assert [leg["seconds"] for leg in data["criticalPath"]] == [3, 7]


def test_items_that_ran_until_a_cancellation_count_as_running(report):
    stopped = ran(0, 10, None, phase="Cancelled", items={"total": 5})
    data = report(task("wide", stopped, forEach={"range": 5}), phase="Cancelled")
    assert (spent(data), data["advice"]) == ({"running": 10}, [])


def test_a_run_that_never_got_a_worker_was_queueing(report):
    assert spent(report(task("a", None), end=10, phase="Cancelled")) == {"queueing": 10}


def test_a_reused_outcome_takes_no_time_and_no_worker(report):
    data = report(
        task("old", ran(-900, -100, "gone", reusedFrom="earlier")), task("new", ran(0, 2, came=WARM), "old")
    )
    assert path(data) == [("new", None)]
    assert [each["name"] for each in data["workers"]] == ["w1"]


def test_a_lost_worker_has_no_slots_from_then_on(report):
    data = report(task("a", ran(4, 10, "w2", came=(2, 4), failed=[(0, 2, "w1", "WorkerLost")])))
    assert [(each["name"], each["lost"]) for each in data["workers"]] == [("w1", 2), ("w2", None)]
    assert (data["slots"]["use"], data["slots"]["peak"]) == (1, 1)


def test_failures_that_were_tolerated_come_last(report):
    def failed(message):
        return ran(0, 1, phase="Failed", error={"reason": "Exception", "message": message})

    data = report(task("items", [ran(0, 1), failed("mild")]), task("one", failed("grave")), phase="Failed")
    found = [(each["task"], each["index"], each["message"], each["tolerated"]) for each in data["failures"]]
    assert found == [("one", None, "grave", False), ("items", 1, "mild", True)]


def in_turn(count, seconds, workers, start=0, came=WARM):
    return [
        ran(
            start + at // workers * seconds,
            start + (at // workers + 1) * seconds,
            f"w{at % workers}",
            came=came,
        )
        for at in range(count)
    ]


def test_a_queue_calls_for_more_workers(report):
    data = report(task("wide", in_turn(16, 10, workers=2)))
    assert savings(data) == {"moreWorkers": 40}
    assert "this is with 4, and no number of them would save more than 1m10s" in data["advice"][0]["detail"]


def test_more_workers_are_no_quicker_to_come_than_the_last_real_one(report):
    data = report(task("wide", [*in_turn(9, 1, workers=1), ran(9, 10, "w1", came=(0, 9))]))
    assert savings(data) == {"warmWorkers": 5}


def test_a_queue_behind_parallelism_calls_for_raising_that(report):
    assert savings(report(task("wide", in_turn(8, 10, workers=2)), parallelism=2)) == {"parallelism": 30}


def test_tasks_that_are_tied_to_a_worker_do_not_call_for_more(report):
    tied = task("wide", in_turn(4, 10, workers=1), placement={"required": {"workers": ["w0"]}})
    assert "moreWorkers" not in savings(report(tied))


def test_a_slow_start_calls_for_warm_workers(report):
    assert savings(report(task("a", in_turn(2, 5, workers=2, start=20, came=(0, 20))))) == {"warmWorkers": 20}


def test_a_slow_start_of_a_tasks_own_pod_calls_for_sharing(report):
    assert savings(report(task("a", ran(20, 21, came=(0, 20)), isolation="pod"))) == {"sharedPods": 20}


def test_a_straggler_is_named(report):
    data = report(task("fit", [ran(0, 30 if at == 2 else 2, f"w{at}", came=WARM) for at in range(5)]))
    assert savings(data) == {"straggler": 28}
    assert "'fit[2]' ran for 30.0s" in data["advice"][0]["detail"]


def test_a_retry_counts_only_as_far_as_it_held_the_run_up(report):
    data = report(
        task("flaky", ran(16, 20, came=WARM, failed=[(0, 8, "w1", "Timeout")])),
        task("steady", ran(0, 9, "w2", came=WARM)),
    )
    assert savings(data) == {"retries": 11}


@pytest.mark.parametrize(
    ("stages", "kind"), [({"fetch": 6, "store": 2}, "transfer"), ({"setup": 7, "teardown": 1}, "setup")]
)
def test_time_around_the_run_is_told_apart(report, stages, kind):
    assert savings(report(task("a", ran(0, 10, came=WARM, stages=stages)))) == {kind: 8}


def test_a_serial_chain_is_not_helped_by_workers(report):
    data = report(
        task("load", ran(0, 2, came=WARM)),
        task("train", ran(2, 18), "load"),
        task("save", ran(18, 20), "train"),
    )
    assert savings(data) == {"serialChain": 8}
    assert data["advice"][0]["title"] == "Speed up 'train'"


def test_tiny_items_call_for_batches_and_not_for_workers(report):
    data = report(task("tiny", [ran(at / 100, at / 100 + 0.0001, came=WARM) for at in range(1001)]))
    assert savings(data) == {"largerTasks": 9.9}


def test_a_wait_that_no_record_explains_is_owned_up_to(report):
    data = report(task("a", ran(0, 1, came=WARM)), task("b", ran(60, 61, queued=1), "a"))
    assert savings(data) == {}
    assert "not on record" in data["notes"][0]


@pytest.mark.parametrize("seed", range(10))
def test_the_parts_add_up_to_the_run_even_when_clocks_disagree(report, seed):
    chance, tasks = random.Random(seed), []
    for at in range(20):
        start, asked = at + chance.uniform(-3, 3), chance.uniform(-5, 20)
        record = ran(start, start + chance.uniform(0, 3), f"w{at % 3}", queued=at, came=(asked, asked + 2))
        record["stages"] = {"fetch": chance.random(), "store": chance.random()}
        tasks.append(task(f"t{at}", record, *{f"t{chance.randrange(at)}" for _ in range(min(at, 2))}))
    data = report(*tasks, end=21)
    assert sum(data["time"]["criticalPath"].values()) == approx(21, abs=1e-4)
    assert min(seconds for leg in data["criticalPath"] for seconds in leg["time"].values()) >= 0
    assert all(0 < each["saves"] <= 21 for each in data["advice"])


def test_a_wide_for_each_is_drawn_small_and_keeps_its_failure(stage, monkeypatch):
    monkeypatch.setattr(timeline, "BARS", 300)
    items = in_turn(3000, 1, workers=2)
    items[1234] |= {"phase": "Failed", "error": {"reason": "Exception", "message": "no"}}
    stage.add("run", task("wide", items))
    drawn = RunView(report_of("run")).run()
    bars = [bar for lane in drawn["timeline"]["lanes"] for row in lane["rows"] for bar in row]
    assert len(bars) < 300 and sum(bar[2] for bar in bars) == 3000
    assert [bar[4] for bar in bars if bar[6] == "Failed"] == [1234]
    assert len(json.dumps(drawn)) < 20_000


def test_a_segment_is_fetched_once_while_a_run_is_watched(stage, monkeypatch):
    uid = stage.add("run", task("wide", in_turn(1500, 1, workers=1)), phase="Running")
    backend, fetched = LocalBackend(), []
    fetch = backend.fetch
    monkeypatch.setattr(backend, "fetch", lambda *given: fetched.append(given[1]) or fetch(*given))
    with stage.home.lock_run(uid):
        reader = Reader(find_run(backend, "run"))
        assert [len(reader.read().jobs["wide"]) for _ in range(2)] == [1500, 1500]
    assert len(fetched) == 2
