"""What would have made a run shorter. Each figure is the difference between two replays of it."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import median

from towline.profile.history import History, HistoryStep
from towline.profile.jobs import AttemptSummary
from towline.profile.path import PathInterval, TimeBreakdown
from towline.profile.replay import Replay, Scenario
from towline.text import duration, shorten

_MIN_SHARE = 0.05  # of the run
_LEAST_SECONDS = 0.05
_STRAGGLER = 3  # times the median of its kind
_SHORT_SECONDS = 0.02
_UNEXPLAINED = 0.25  # of the run


@dataclass(frozen=True)
class Advice:
    kind: str
    saves: float
    title: str
    detail: str
    about: HistoryStep | None = None  # the task or item that `detail` begins with


def _last(step: HistoryStep) -> AttemptSummary:
    """The last attempt of a step's job."""
    assert step.job
    return step.job.attempts[-1]


def _runs_code(step: HistoryStep) -> bool:
    return bool(step.task and not step.task.vertex.task.only_waits)


def _quoted(name: str) -> str:
    return repr(shorten(name))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


class Adviser:
    def __init__(self, history: History, path: list[PathInterval], overall: TimeBreakdown) -> None:
        self._history, self._path, self._overall = history, path, overall
        self._jobs = [step for step in history.steps if step.job and _runs_code(step)]
        self._replay = Replay(history)
        self._baseline = self._replay.seconds(Scenario())
        self._min_saving = max(_LEAST_SECONDS, _MIN_SHARE * history.seconds)
        self._unexplained = history.seconds - self._baseline

    def advice(self) -> list[Advice]:
        """The advice that is worth following, greatest saving first.

        Savings overlap, so they do not add up.
        """
        found = [
            *self._more_slots(),
            *self._pod_start(),
            *self._straggler(),
            *self._retries(),
            *self._stages(),
            *self._short_jobs(),
        ]
        return sorted(
            (each for each in found if each.saves >= self._min_saving), key=lambda each: -each.saves
        )

    def caveat(self) -> str | None:
        """A warning, if a replay with no change is far from the run's real duration."""
        if abs(self._unexplained) < max(_UNEXPLAINED * self._history.seconds, 2 * _LEAST_SECONDS):
            return None
        text = f"The savings are rough: replayed unchanged, the run takes {duration(self._baseline)}."
        if self._unexplained > 0 and not any(self._short_jobs()):
            text += " Tasks waited for something that is not on record, such as other runs or a suspension."
        return text

    def _saving(self, scenario: Scenario) -> float:
        share = 1 - self._replay.seconds(scenario) / self._baseline if self._baseline else 0.0
        return share * min(self._baseline, self._history.seconds)

    def _without(self, part: str, saved: Callable[[HistoryStep], float]) -> float:
        return self._saving(Scenario(saved=saved)) if self._overall[part] >= self._min_saving else 0.0

    def _more_slots(self) -> Iterator[Advice]:
        replay = self._replay
        most = self._saving(Scenario(scale=None, unlimited=True))
        if most < self._min_saving:
            yield from self._serial_chain()
        elif replay.parallelism and replay.parallelism <= replay.slots:
            detail = (
                f"spec.parallelism let only {replay.parallelism:,} run at once. The figure is for no limit"
            )
            yield Advice("parallelism", most, "Raise parallelism", f"{detail}, and workers to match.")
        else:
            for scale in (2, 4, 8):
                if (saves := self._saving(Scenario(scale=scale))) >= max(most / 2, self._min_saving):
                    break
            detail = (
                f"Tasks queued for its {_count(replay.slots, 'slot')}; this is with {replay.slots * scale:,}"
            )
            if most - saves >= self._min_saving:
                detail += f", and no number of them would save more than {duration(most)}"
            detail += ". Raise the pool's maxWorkers or slots, if there are cores for them."
            yield Advice("moreWorkers", saves, "More workers", detail)

    def _serial_chain(self) -> Iterator[Advice]:
        """Advise on the slowest kind of task on the critical path, when more slots would not help."""
        running = sum(interval.split["running"] for interval in self._path)
        if not running or running < self._history.seconds / 2 or any(self._straggler()):
            return
        kinds: dict[str, list[HistoryStep]] = {}
        for step in (interval.step for interval in self._path if _runs_code(interval.step)):
            kinds.setdefault(step.task.kind if step.task else "", []).append(step)
        kind, steps = max(kinds.items(), key=lambda each: sum(_last(step).running for step in each[1]))
        saves = self._saving(
            Scenario(
                saved=lambda step: _last(step).running / 2 if step.task and step.task.kind == kind else 0
            )
        )
        spent = duration(sum(_last(step).running for step in steps))
        if len(self._path) == 1:
            detail = f"{_quoted(kind)} ran for {spent}"
        else:
            detail = f"{len(self._path):,} tasks each had to wait for the one before, and ran for "
            detail += f"{duration(running)}, of which {_quoted(kind)} took {spent}"
        detail += ". More workers would not help; this is with that twice as fast, or split in two."
        yield Advice("serialChain", saves, f"Speed up {_quoted(kind)}", detail)

    def _pod_start(self) -> Iterator[Advice]:
        in_all = sum(each.ready - each.requested for each in self._history.workers.values())
        if min(self._overall["podStart"], in_all) < self._min_saving:
            return
        for own in (False, True):
            workers = (
                each for each in self._history.workers.values() if each.arrival and own != bool(each.pool)
            )
            if not (
                starts := [each.ready - each.requested for each in workers if each.ready > each.requested]
            ):
                continue
            took = (
                f"{_count(len(starts), 'pod')} took {'about ' * (len(starts) > 1)}{duration(median(starts))}"
            )
            if own:
                detail = f"{took} to start for one task. A pool with that image keeps its workers."
                yield Advice("sharedPods", self._saving(Scenario(no_own_pods=True)), "Share pods", detail)
            else:
                detail = f"{took} to start. On a cluster, the pool's minWorkers keeps them ready."
                yield Advice("warmWorkers", self._saving(Scenario(warm=True)), "Warm workers", detail)

    def _straggler(self) -> Iterator[Advice]:
        kinds = {
            interval.step.task.kind: list[HistoryStep]() for interval in self._path if interval.step.task
        }
        for step in self._jobs:
            if step.task and step.task.kind in kinds and not step.task.vertex.task.service:
                kinds[step.task.kind].append(step)
        excess: dict[HistoryStep, float] = {}
        usual: dict[HistoryStep, float] = {}
        for steps in (each for each in kinds.values() if len(each) >= 4):
            middle = median(_last(step).running for step in steps)
            for step in steps:
                if _last(step).running > max(_STRAGGLER * middle, middle + self._min_saving):
                    excess[step], usual[step] = _last(step).running - middle, middle
        if excess:
            worst = max(excess, key=excess.__getitem__)
            detail = (
                f"{_quoted(worst.label)} ran for {duration(_last(worst).running)}, where the median of its "
            )
            detail += f"kind is {duration(usual[worst])}"
            detail += f" ({len(excess) - 1:,} more stood out too)" * (len(excess) > 1)
            detail += ". Split such work, or start it first with priority or expectedDuration."
            saves = self._saving(Scenario(saved=lambda step: excess.get(step, 0.0)))
            if saves >= self._min_saving:
                yield Advice("straggler", saves, "Even out a straggler", detail, worst)

    def _retries(self) -> Iterator[Advice]:
        def wasted(step: HistoryStep) -> float:
            return _last(step).start - step.job.attempts[0].start if step.job else 0.0

        if saves := self._without("retries", wasted):
            reasons = Counter(
                each.reason for step in self._jobs if step.job for each in step.job.attempts[:-1]
            )
            worst = max(self._jobs, key=wasted)
            detail = f"{_count(reasons.total(), 'attempt')} had to be repeated "
            detail += f"({', '.join(str(reason) for reason, _ in reasons.most_common(3))}), which cost "
            detail += (
                f"{_quoted(worst.label)} {duration(wasted(worst))}. Mend the cause, or shorten the backoff."
            )
            yield Advice("retries", saves, "Avoid retries", detail)

    def _stages(self) -> Iterator[Advice]:
        if saves := self._without("transfer", lambda step: _last(step).transfer):
            worst = max(self._jobs, key=lambda step: _last(step).transfer)
            detail = "This is with no time spent on loading code and inputs or on storing results. "
            detail += f"{_quoted(worst.label)} spent most: {duration(_last(worst).fetch)} before it ran, and "
            detail += f"{duration(_last(worst).store)} after. Pass less data, or import in the pool's setup."
            yield Advice("transfer", saves, "Load and store less", detail)
        if saves := self._without("setup", lambda step: _last(step).setup):
            detail = f"Executors spent {duration(self._overall['setup'])} in setup and teardown. "
            yield Advice("setup", saves, "Set up once", f"{detail}Move what tasks share to the pool's setup.")

    def _short_jobs(self) -> Iterator[Advice]:
        if len(self._jobs) < 200 or (usual := median(_last(s).seconds for s in self._jobs)) > _SHORT_SECONDS:
            return
        between = max(0.0, self._unexplained) + sum(interval.step.lag for interval in self._path[1:])
        detail = (
            f"Half of the {len(self._jobs):,} tasks and items took under {duration(max(usual, 0.001))}, so "
        )
        detail += "this much went on handing out and recording them. Give each a batch of the work."
        yield Advice("largerTasks", between, "Larger tasks", detail)
