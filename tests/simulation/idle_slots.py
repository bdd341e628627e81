"""Finds a task that could run beside a slot that stays free, from the records and the workers alone.

It knows the documented reasons for waiting, and takes no reason from the core.
"""

from collections import Counter

from towline.protocol import names

LONGEST_IDLE = 1.5
_SLOW_REQUEST = 0.3


class IdleSlots:
    def __init__(self, world, graph_of):
        self.world, self.graph_of = world, graph_of
        self.since, self.operator = {}, None

    def check(self):
        """Call now and then."""
        world = self.world
        before = self.since if world.operator is self.operator else {}
        self.operator = world.operator
        self.since = {
            pair: max(before.get(pair, world.now), self._last_start(*pair)) for pair in self._pairs()
        }
        for (uid, task, pod), since in self.since.items():
            assert world.now - since < LONGEST_IDLE, f"{task} of {uid} waits, but {pod.name} has a free slot"

    def _last_start(self, uid, _, pod):
        """With `parallelism`, the run's other jobs may have been taking its turns between two checks."""
        is_limited = self.world.dispatches[uid].spec.get("parallelism")
        others = [each.started for each in self.world.attempts if each.dispatch == uid] if is_limited else []
        return max([pod.last_began, *others])

    def _pairs(self):
        world = self.world
        live = [each for each in world.dispatches.values() if not (each.finished or each.deleted)]
        free = [pod for pod in world.pods.values() if _has_free_slot(pod)]
        if not (free and world.operator) or self._waits_for_a_request(live):
            return
        for dispatch in filter(self._may_start_tasks, live):
            for vertex in self.graph_of(dispatch.ref.uid).tasks:
                if self._is_released(dispatch, vertex) and self._has_unstarted_job(dispatch, vertex):
                    for pod in free:
                        if self._suits(pod, dispatch, vertex) and not self._is_reserved(pod, live):
                            yield dispatch.ref.uid, vertex.task.name, pod

    def _waits_for_a_request(self, live):
        uids, world = {each.ref.uid for each in live}, self.world
        asked = world.operator.unanswered.items()
        return any(key[0] in uids and world.now - since > _SLOW_REQUEST for key, since in asked)

    def _out_of_touch(self):
        return [pod for pod in self.world.pods.values() if pod.admitted and not pod.connection]

    def _may_start_tasks(self, dispatch):
        spec, status, world = dispatch.spec, dispatch.status, self.world
        if status is None or status.phase != "Running" or not status.tasks.total:
            return False
        if spec.get("timeout") or (spec.get("failFast") and status.error):
            return False
        above = dispatch
        while above:
            if above.spec.get("cancel") or above.spec.get("suspend"):
                return False
            above = world.dispatches.get(above.spec.get("parent", {}).get("uid"))
        if (spec.get("setup") or spec.get("parallelism")) and self._out_of_touch():
            return False  # that worker may be running the host's steps, or hold a share of the parallelism
        held = [each for pod in world.pods.values() for each in pod.held.values() if not each.outcome]
        return sum(each.assign.dispatch == dispatch.ref.uid for each in held) < spec.get("parallelism", 10**9)

    def _is_released(self, dispatch, vertex):
        task, graph = vertex.task, self.graph_of(dispatch.ref.uid)
        if task.only_waits or task.throttle:
            return False
        if task.gang or task.run_on or task.service or task.wants_pod or task.run_if != "succeeded":
            return False
        if (
            task.when is not None
            or task.if_skipped == "skip"
            or dispatch.specs.get(vertex.id, {}).get("cancel")
        ):
            return False
        rules = {each.task.name: each.task.placement.required for each in graph.tasks}
        for name, rule in rules.items():
            related = [*rule.with_tasks, *rule.away_from_tasks] if rule else []
            if related and task.name in (name, *related):
                return False
        ancestors, seen = list(vertex.parents), set()
        for parent in (graph.vertex(each) for each in ancestors if each not in seen):
            seen.add(parent.id)
            ancestors += parent.parents
            status = dispatch.node(parent.task.name)
            if not parent.is_group and not (status and status.is_good and not parent.task.service):
                return False
        status = dispatch.node(task.name)
        return not (status and status.phase.terminal)

    def _has_unstarted_job(self, dispatch, vertex):
        world, task, status = self.world, vertex.task, dispatch.node(vertex.task.name)
        if any(
            key[:2] == (dispatch.ref.uid, vertex.id) and "cache" in key for key in world.operator.unanswered
        ):
            return False  # items are looked up one after another
        if task.for_each is None:
            records = {None: status}
        else:
            if vertex.is_open:
                indexes = range(status.items.total if status and status.items else 0)
            elif vertex.each is None:
                indexes = range(task.for_each["range"])
            else:
                indexes = [i for i, each in world.items(dispatch, vertex.each).items() if each.is_good]
            recorded = world.items(dispatch, vertex.id) if status else {}
            records = {index: recorded.get(index) for index in indexes}
        taken = {job for pod in self._out_of_touch() for job in pod.sent}
        for pod in world.pods.values():
            stuck = pod.held.values() if not task.stealable else pod.running + pod.finished
            taken |= {(each.assign.dispatch, each.assign.node, each.assign.index) for each in stuck}
        return any(
            (dispatch.ref.uid, vertex.id, index) not in taken and self._may_start(record)
            for index, record in records.items()
        )

    def _may_start(self, record):
        if record is None:
            return True
        if record.phase.terminal or record.child or (record.retry_at or 0) > self.world.now:
            return False
        return record.worker not in {pod.name for pod in self._out_of_touch()}

    def _suits(self, pod, dispatch, vertex):
        task, world = vertex.task, self.world
        if pod.create.pool != _pool_of(dispatch, task) or pod.prepared.get(dispatch.ref.uid):
            return False
        for other in self._out_of_touch():
            if other.create.pool == pod.create.pool and other.epoch < world.epoch:
                return False  # a restarted operator first hears from each worker of the pool
        rule = task.placement.required
        if rule and (
            pod.host not in (rule.hosts or [pod.host]) or pod.name not in (rule.workers or [pod.name])
        ):
            return False
        if rule and not rule.labels.items() <= (world.hosts[pod.host] | pod.labels).items():
            return False
        used = Counter(task.resources.amounts())
        for held in pod.running:
            used.update(self.graph_of(held.assign.dispatch).vertex(held.assign.node).task.resources.amounts())
        return all(amount <= pod.has(name) for name, amount in used.items())

    def _is_reserved(self, pod, live):
        """A worker may be kept clear for a gang, or for a task that one free slot is too little for."""
        running = {
            (held.assign.dispatch, held.assign.node)
            for each in self.world.pods.values()
            for held in each.running
            if held.assign.index is None
        }
        for dispatch in live:
            for vertex in self.graph_of(dispatch.ref.uid).tasks:
                task, status = vertex.task, dispatch.node(vertex.task.name)
                if (status and status.phase.terminal) or (dispatch.ref.uid, vertex.id) in running:
                    continue
                big = pod.slots > 1 and task.resources.amounts() and pod.running
                if (task.gang or big) and _pool_of(dispatch, task) == pod.create.pool:
                    return True
        return False


def _has_free_slot(pod):
    serving = pod.alive and pod.connection and not (pod.draining or pod.create.dedicated or pod.preparing)
    prepared = not pod.create.spec.setup or pod.prepared.get("", "not yet") is None
    return bool(serving and prepared and len(pod.running) + len(pod.queued) < pod.slots)


def _pool_of(dispatch, task):
    if task.pool is None and dispatch.spec.get("workers"):
        return names.private_pool_name(dispatch.ref.name, dispatch.ref.uid)
    return task.pool or dispatch.spec.get("parent", {}).get("pool", names.DEFAULT_POOL)
