"""The real `Timekeeper` on virtual time, with an API server, a clock that jumps, and runs that take time.

Runs have no tasks here: one begins when it is released, and ends after `duration`. What the checkers read,
`creations` and `executions`, is kept by the API server and the runs themselves.
"""

import heapq
import itertools
import random
from collections import Counter
from datetime import datetime

from towline.resources.fields import format_time
from towline_operator.core.model.commands import CancelDispatch, DeleteDispatch, Notice
from towline_operator.core.model.events import DispatchDeleted, ScheduleRef
from towline_operator.core.schedules import messages
from towline_operator.core.schedules.timekeeper import Timekeeper

MINUTE, HOUR, DAY = 60, 3600, 86400
DISPATCH = {"tasks": [{"name": "work", "command": ["true"]}]}


def at(text):
    return int(datetime.fromisoformat(text).timestamp())


def instant_of(run):
    return at(run["spec"]["scheduledTime"])


class ScheduleWorld:
    def __init__(self, start="2027-01-01T00:00:10Z", seed=0):
        self.random = random.Random(seed)
        self.time, self.skew = float(at(start)), 0.0  # the operator's clock shows their sum
        self.schedules, self.templates, self.runs = {}, {}, {}
        self.creations, self.executions, self.notices = [], [], []
        self.writes, self.faults = 0, Counter()
        self.duration, self.outcome = lambda: 5, lambda: "Succeeded"
        self.refusal = None  # of creates: a failure and a reason
        self.fault_rate = 0.0  # of each kind, for each request
        self.outage = lambda: 15
        self.core, self._wake_at = None, None
        self._agenda, self._order = [], itertools.count()
        self.start()

    @property
    def clock(self):
        return self.time + self.skew

    def status(self, name="nightly"):
        return self.schedules[name]["status"]

    def instants(self):
        return [instant_of(run) for run in self.creations]

    def later(self, seconds, action, *arguments):
        heapq.heappush(self._agenda, (self.time + seconds, next(self._order), action, arguments))

    def run(self, seconds):
        end = self.time + seconds
        while self._agenda and self._agenda[0][0] <= end:
            self.time, _, action, arguments = heapq.heappop(self._agenda)
            action(*arguments)
        self.time = end

    # What users and faults do.

    def apply(self, name="nightly", annotations=None, **fields):
        metadata = {
            "name": name,
            "uid": f"s{next(self._order)}",
            "creationTimestamp": format_time(self.clock),
        }
        new = {"metadata": metadata | {"generation": 0}, "spec": {"dispatch": DISPATCH}}
        body = self.schedules.setdefault(name, new)
        body["spec"] = body["spec"] | fields
        body["metadata"]["generation"] += 1
        body["metadata"] |= {"annotations": annotations} if annotations else {}
        self._tell(self.core, messages.ScheduleSeen.of("ns", body))

    def apply_template(self, name, **spec):
        self.templates[name] = {"metadata": {"name": name, "uid": name, "generation": 1}, "spec": spec}
        self._tell(self.core, messages.TemplateSeen.of("ns", self.templates[name]))

    def delete_schedule(self, name="nightly"):
        uid = self.schedules.pop(name)["metadata"]["uid"]
        self._tell(self.core, messages.ScheduleDeleted(ScheduleRef("ns", name, uid)))

    def delete_run(self, name):
        if run := self.runs.pop(name, None):
            run.setdefault("ended", self.time)
            self._tell(self.core, DispatchDeleted(run["metadata"]["uid"]))

    def stop(self):
        self.core = None

    def start(self):
        if self.core is None:
            self.core, self._wake_at = Timekeeper(), None
            schedules = [messages.ScheduleSeen.of("ns", each) for each in self.schedules.values()]
            templates = [messages.TemplateSeen.of("ns", each) for each in self.templates.values()]
            self._tell(
                self.core, *map(self._seen, self.runs.values()), *schedules, *templates, messages.Listed()
            )

    def crash(self):
        if self.core:
            self.faults["crash"] += 1
            self.stop()
            self.later(self.outage(), self.start)

    def drop_requests(self):
        self._agenda = sorted(each for each in self._agenda if each[2] != self._serve)

    def set_clock(self, skew):
        self.skew, self._wake_at = skew, None
        self._tell(self.core)

    # The shell.

    def _seen(self, run):
        return messages.RunSeen.of("ns", run["metadata"], run.get("status"))

    def _tell(self, core, *events):
        if core is None or core is not self.core:
            return
        for command in core.step(self.clock, events):
            match command:
                case messages.CreateRun() | messages.WriteSchedule():
                    self.later(self.random.uniform(0.005, 0.05), self._serve, core, command)
                case messages.ReleaseRun():
                    self.later(0.001, self._begin, core, command.uid)
                case CancelDispatch():
                    self.later(2, self._end, command.dispatch.name, command.dispatch.uid, "Cancelled")
                case DeleteDispatch():
                    self.later(0.02, self.delete_run, command.dispatch.name)
                case Notice():
                    self.notices.append(command)
        if (due := core.next_step) is not None and due != self._wake_at:
            self._wake_at = due
            self.later(max(0.001, due - self.clock), self._wake, core, due)

    def _wake(self, core, due):
        if core is self.core and due == self._wake_at:
            self._wake_at = None
            self._tell(core)

    # The API server.

    def _strikes(self, fault):
        if hit := self.random.random() < self.fault_rate:
            self.faults[fault] += 1
        return hit

    def _serve(self, core, request):
        answer = messages.Answered(request.schedule)
        unanswered = messages.Answered(request.schedule, "unavailable", "no answer in time")
        if self._strikes("crash before a request"):
            return self.crash()
        if self._strikes("lost request"):
            return self.later(30, self._tell, core, unanswered)
        self.writes += 1
        if isinstance(request, messages.WriteSchedule):
            body = self.schedules.get(request.schedule.name)
            if body and body["metadata"]["uid"] == request.schedule.uid:
                body["status"] = request.status.to_json()
        elif self.refusal:
            answer = messages.Answered(request.schedule, *self.refusal)
        else:
            run = self._create(request.manifest)
        if self._strikes("crash after a request"):
            return self.crash()
        is_lost = self._strikes("lost answer")
        if isinstance(request, messages.CreateRun) and not self.refusal:
            self.later(self.random.uniform(0, 60) if is_lost else 0, self._report, self.core, run)
        self.later(30 if is_lost else 0.001, self._tell, core, unanswered if is_lost else answer)

    def _report(self, core, run):
        if self.runs.get(run["metadata"]["name"]) is run:
            self._tell(core, self._seen(run))

    def _create(self, manifest):
        if (name := manifest["metadata"]["name"]) not in self.runs:
            metadata = {"uid": str(len(self.creations)), "creationTimestamp": format_time(self.clock)}
            self.runs[name] = manifest | {"metadata": manifest["metadata"] | metadata, "created": self.clock}
            self.creations.append(self.runs[name])
        return self.runs[name]

    # The runs.

    def _begin(self, core, uid):
        run = self.creations[int(uid)]
        if core is self.core and "status" not in run and "ended" not in run:
            run["status"], run["began"] = {"phase": "Running"}, self.time
            self.executions.append(run)
            self.later(self.duration(), self._end, run["metadata"]["name"], uid, self.outcome())

    def _end(self, name, uid, phase):
        run = self.runs.get(name)
        if run and run["metadata"]["uid"] == uid and "ended" not in run:
            run["status"] = {"phase": phase, "finishedAt": format_time(self.clock), "message": "it broke"}
            run["ended"] = self.time
            self._report(self.core, run)
