import pytest
from tests.simulation.chaos import run_seed
from tests.simulation.store import MemoryStore

from towline_operator.core.jobs import assignments, attempts, progress, recovery
from towline_operator.core.pools import placement, stealing, workers
from towline_operator.core.queue import eligibility
from towline_operator.core.runs import release, write_results


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 300))]
)
def test_the_promise_holds_under_random_faults(seed):
    run_seed(seed)


def _steal_without_waiting_for_the_answer(patch):
    ask = stealing._revoke
    patch(
        stealing, "_revoke", lambda state, job, *rest: (ask(state, job, *rest), stealing.released(state, job))
    )


def _assign_before_every_worker_has_reported(patch):
    seen = workers.seen

    def forgetful(state, event):
        event.admitted = False
        seen(state, event)

    patch(workers, "seen", forgetful)


def _release_children_before_the_record(patch):
    end = progress.end

    def hasty(state, node, outcome):
        end(state, node, outcome)
        for child in node.children:
            if (
                outcome.phase == "Succeeded"
                and child.flow.unmet == 1
                and not (child.progress.outcome or child.vertex.is_group)
            ):
                child.flow.unmet += 1
                release.release(state, child)

    patch(progress, "end", hasty)


def _acknowledge_before_the_record(patch):
    finished = attempts.finished

    def hasty(state, job, outcome):
        assignments.acknowledge(state, job.worker, job.assignment)
        finished(state, job, outcome)

    patch(attempts, "finished", hasty)


def _overwrite_after_a_conflict(patch):
    conflict = write_results.node_conflict

    def blind(state, node, found):
        if found:
            found.status.phase, found.status.epoch = type(found.status.phase).RUNNING, state.config.epoch
        conflict(state, node, found)

    patch(write_results, "node_conflict", blind)


def _adopt_nothing(patch):
    patch(recovery, "_adopt", lambda *_: None)


def _ignore_placement(patch):
    patch(eligibility, "why_ineligible", lambda *_: None)


def _overlook_tasks_that_need_resources(patch):
    place = placement._place_head

    def choosy(state, queue, reserved):
        return not queue.needs.amounts and place(state, queue, reserved)

    patch(placement, "_place_head", choosy)


def _never_steal(patch):
    patch(stealing, "steal", lambda *_, **__: None)


def _copy_nothing_in_the_store(patch):
    async def copy(*_):
        pass

    patch(MemoryStore, "copy", copy)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("remove_safeguard", "complaint"),
    [
        (_steal_without_waiting_for_the_answer, "a second start"),
        (_assign_before_every_worker_has_reported, "a second start"),
        (_release_children_before_the_record, "before its parents' record"),
        (_acknowledge_before_the_record, "a second start"),
        (_overwrite_after_a_conflict, "a terminal phase was overwritten"),
        (_adopt_nothing, "a second start"),
        (_ignore_placement, "placement"),
        (_overlook_tasks_that_need_resources, "has a free slot"),
        (_never_steal, "has a free slot"),
        (_copy_nothing_in_the_store, "a recorded value cannot be read"),
    ],
)
def test_the_checkers_notice_a_missing_safeguard(monkeypatch, remove_safeguard, complaint):
    remove_safeguard(monkeypatch.setattr)
    for seed in range(300):
        try:
            run_seed(seed)
        except AssertionError as error:
            if complaint in str(error):
                return
    pytest.fail("no seed failed")
