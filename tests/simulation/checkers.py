"""What must hold in every history. They look at what really happened, and not at the core's own books."""

import json
from collections import Counter, defaultdict

from tests.simulation import control_flow
from tests.simulation.idle_slots import IdleSlots
from tests.simulation.throttles import ThrottleChecker

from towline.data import encoded
from towline.graph import compile_graph, extend, names_needed, templates
from towline.graph.notifications import only_notifications
from towline.resources.node import Segment


class Checkers:
    def __init__(self, world):
        self.world = world
        self._graphs = {}
        self._attempts = defaultdict(list)
        self.idle_slots = IdleSlots(world, self.graph)
        self._throttles = ThrottleChecker()
        world.observers.append(self)

    def graph(self, uid):
        dispatch = self.world.dispatches[uid]
        if dispatch.status and dispatch.status.notify:
            return only_notifications(dispatch.status.notify, None)
        if uid not in self._graphs:
            versions = dispatch.status and dispatch.status.templates
            recorded = (
                templates.unpack(self.world.stored_object(dispatch, versions.digest)) if versions else {}
            )
            assert versions or "template" not in dispatch.spec, "it has started with no template on record"
            self._graphs[uid] = compile_graph(templates.expand(dispatch.spec, recorded))
        graph = self._graphs[uid]
        added = {id: spec for id, spec in dispatch.specs.items() if id >= len(graph.vertices)}
        while ready := [
            (id, spec)
            for id, spec in added.items()
            if id not in graph.others
            and names_needed(spec["definition"]) <= graph.ids.keys() | graph.groups.keys()
        ]:
            for id, spec in ready:
                extend(graph, id, spec["task"], spec["definition"])
        return graph

    def started(self, attempt):
        if not attempt.teardown:
            self.parents_are_recorded(attempt)
            self.its_condition_holds(attempt)
            task = self.graph(attempt.dispatch).vertex(attempt.node).task
            assert not task.only_waits, "a sleep or an approval took a worker"
            self._throttles.started(attempt, task.throttle)
            self.a_second_start_has_a_cause(attempt)
            self.constraints_hold(attempt)
            self.one_run_has_the_turn(attempt)
            self.inputs_can_be_read(attempt)
            self._attempts[attempt.dispatch, attempt.node, attempt.index].append(attempt)

    def node_written(self, dispatch, node_id, status):
        before, _ = dispatch.nodes.get(node_id, (None, None))
        assert not (before and before.phase.terminal), "a terminal phase was overwritten"
        self._can_be_read(dispatch, _values_in(status))
        if status.items and status.items.segment and (data := self._read(dispatch, status.items.segment)):
            for record in Segment.model_validate_json(data).records.values():
                self._can_be_read(dispatch, _values_in(record))

    def dispatch_written(self, dispatch):
        self._can_be_read(dispatch, [dispatch.status.result])

    def inputs_can_be_read(self, attempt):
        task = attempt.definition
        values = [task.items, attempt.item, *task.inputs.values(), *task.files.values()]
        self._can_be_read(self.world.dispatches[attempt.dispatch], [*values, *attempt.files.values()])

    def recorded_values_can_be_read(self):
        """They could when they were written. Nothing may have removed them since."""
        for dispatch in self.world.dispatches.values():
            if not self._is_deleted(dispatch):
                self._can_be_read(dispatch, [dispatch.status.result])
                for node_id, (status, _) in dispatch.nodes.items():
                    for record in (status, *self.world.items(dispatch, node_id).values()):
                        self._can_be_read(dispatch, _values_in(record))

    def _is_deleted(self, dispatch):
        return dispatch.deleted or self.world.dispatches[dispatch.ref.root or dispatch.ref.uid].deleted

    def _read(self, dispatch, digest):
        data = self.world.stored_object(dispatch, digest)
        if self._is_deleted(dispatch):
            return None
        assert data is not None and encoded.digest_of(data) == digest, "a recorded value cannot be read"
        return data

    def _can_be_read(self, dispatch, values):
        for value in values:
            for marker, body in encoded.markers(json.loads(value)) if value and "$stored" in value else ():
                data = marker == "$stored" and self._read(dispatch, body["digest"])
                if data and body["format"] == "json":
                    values.append(data.decode())

    def parents_are_recorded(self, attempt):
        dispatch, graph = self.world.dispatches[attempt.dispatch], self.graph(attempt.dispatch)
        vertex, early = graph.vertex(attempt.node), "a start before its parents' record"
        parents = [graph.vertex(parent) for parent in vertex.parents]
        for parent in parents:
            if parent.is_group:
                parents += map(graph.vertex, parent.parents)
                continue
            assert parent.id in dispatch.nodes, early
            status = dispatch.nodes[parent.id][0]
            if parent.id == vertex.each:
                record = self.world.items(dispatch, parent.id).get(attempt.index)
                assert record and record.phase == "Succeeded" and record.result == attempt.item, early
            elif parent.task.service:
                assert status.result or vertex.task.run_if != "succeeded", early
            else:
                assert status.is_good if vertex.task.run_if == "succeeded" else status.phase.terminal, early

    def its_condition_holds(self, attempt):
        dispatch, graph = self.world.dispatches[attempt.dispatch], self.graph(attempt.dispatch)
        assert control_flow.is_wanted(dispatch, graph, graph.vertex(attempt.node)), "a skipped task started"

    def one_run_has_the_turn(self, attempt):
        spec = self.world.dispatches[attempt.dispatch].spec
        key = None if "parent" in spec else spec.get("concurrencyKey")
        for uid, other in self.world.dispatches.items() if key else ():
            if uid != attempt.dispatch and other.spec.get("concurrencyKey") == key and not other.deleted:
                stale = attempt.worker.lost or self.world.dispatches[attempt.dispatch].deleted
                stale |= self.world.dispatches[attempt.dispatch].finished
                assert stale or other.finished or not other.nodes, "two runs with one concurrencyKey"

    def a_second_start_has_a_cause(self, attempt):
        task = self.graph(attempt.dispatch).vertex(attempt.node).task
        if attempt.worker.lost:
            return  # it was given up while cut off, and goes on with what it held
        for earlier in self._attempts[attempt.dispatch, attempt.node, attempt.index]:
            retry = attempt.number > earlier.number and (earlier.failure or earlier.child or task.gang)
            assert retry or earlier.worker.lost or (task.gang and task.retries.on_loss), "a second start"
            if task.retries.on_loss == 0 and not task.gang:
                assert retry, "an at-most-once task started again"

    def constraints_hold(self, attempt):
        graph, worker = self.graph(attempt.dispatch), attempt.worker
        task = graph.vertex(attempt.node).task
        assert worker.create.pool == task.pool or task.pool is None
        assert worker.create.dedicated or (task.isolation != "pod" and not task.image)
        running = [held.attempt for held in worker.running if not held.attempt.teardown]
        used = Counter()
        for each in running:
            used.update(self.graph(each.dispatch).vertex(each.node).task.resources.amounts())
        for name, amount in used.items():
            assert amount <= worker.has(name) + 1e-6, f"more {name} in use than the worker has"
        if rule := task.placement.required:
            assert not rule.hosts or worker.host in rule.hosts, "a start against its placement"
            assert not rule.workers or worker.name in rule.workers, "a start against its placement"
            assert rule.labels.items() <= (self.world.hosts[worker.host] | worker.labels).items()

    def outcomes_are_real(self):
        for uid, dispatch in self.world.dispatches.items():
            if dispatch.deleted:
                continue
            vertices = self.graph(uid).tasks
            if dispatch.status.phase == "Cancelled" and not dispatch.nodes:
                continue  # before it began
            earlier = self.world.dispatches.get(dispatch.spec.get("retryOf"))
            if earlier and earlier.deleted and (dispatch.status.notify or not dispatch.nodes):
                assert "which does not exist" in dispatch.status.message
                continue
            assert len(dispatch.nodes) == dispatch.status.tasks.total >= len(vertices), "a task has no Node"
            notifications = {each.id for each in vertices if each.notification}
            phases = Counter(status.phase for status, _ in dispatch.nodes.values())
            assert all(phase.terminal for phase in phases)
            assert (dispatch.status.phase == "Succeeded") == all(
                each.is_good for id, (each, _) in dispatch.nodes.items() if id not in notifications
            ) or dispatch.spec.get("open") is not None
            assert dispatch.status.tasks.succeeded == phases["Succeeded"]
            for vertex in vertices:
                self._check_outcome(uid, vertex, dispatch.nodes[vertex.id][0])
                control_flow.check_outcome(dispatch, self.graph(uid), vertex, dispatch.nodes[vertex.id][0])

    def _check_outcome(self, uid, vertex, status):
        if vertex.task.only_waits or vertex.is_open:  # `ItemClient` checks the latter
            return
        if vertex.task.service or status.reused_from or vertex.task.kwargs.get("child"):
            return
        if status.phase == "Succeeded":
            result = json.loads(status.result)
            for index, value in enumerate(result) if vertex.task.has_items else [(None, result)]:
                produced = [
                    json.loads(each.result) for each in self._attempts[uid, vertex.id, index] if each.result
                ]
                assert (
                    value in produced
                    or value is None
                    or vertex.task.cache
                    or self.world.dispatches[uid].spec.get("retryOf")
                ), "a recorded result came from no attempt"
        elif status.phase == "Failed" and status.error.reason == "Exception":
            failures = [each for each in self._attempts[uid, vertex.id, status.error.index] if each.failure]
            assert vertex.task.gang or len(failures) > vertex.task.retries.on_error, "a retry was not granted"

    def counters_never_repeat(self):
        values = Counter((each.dispatch, value) for each in self.world.attempts for value in each.counted)
        assert max(values.values(), default=1) == 1, "a counter repeated a value"

    def nothing_leaks(self):
        world = self.world
        assert world.pools.keys() <= {"default", "other"}
        for pod in world.pods.values():
            assert not pod.held and not pod.tasks and not pod.protected, f"{pod.name} still holds something"
        workers = Counter(pod.create.pool for pod in world.pods.values())
        assert workers == +Counter({name: spec["minWorkers"] for name, spec in world.pools.items()})


def _values_in(record):
    parts, files = record.parts or {}, record.files or {}
    return [record.result, record.child and record.child.spec, *parts.values(), *files.values()]
