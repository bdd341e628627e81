"""The real core in a simulated cluster, on virtual time. All chance comes from one seed."""

import heapq
import itertools
import random
from dataclasses import dataclass

from tests.simulation.api import NAMESPACE, Api
from tests.simulation.worker import SimulatedWorker

from towline.protocol import wire
from towline_operator.core.model import events
from towline_operator.core.model.config import Config
from towline_operator.core.model.events import Key
from towline_operator.core.scheduler import Scheduler

EPOCH = 1_800_000_000.0


@dataclass
class Weather:
    """How long things take, and how often writes go wrong."""

    network: float = 0.0005
    write: float = 0.005
    pod_start: float = 2.0
    jitter: float = 0.0  # a delay is up to this many times longer
    late_tick: float = 0.0  # a busy operator's timer fires this much later
    write_fails: float = 0.0
    write_unanswered: float = 0.0
    store: float = 0.0
    store_fails: float = 0.0
    store_unanswered: float = 0.0


class Connection:
    """Delivers in order, each way, until it is cut."""

    def __init__(self, world, worker):
        self.world, self.worker, self.operator = world, worker, world.operator
        self.open = True
        self.arrival = {"up": 0.0, "down": 0.0}

    def _deliver(self, direction, action):
        world = self.world
        self.arrival[direction] = max(self.arrival[direction], world.now + world.delay(world.weather.network))
        world.at(self.arrival[direction], lambda: self.open and action())

    def to_operator(self, message):
        (copy,) = wire.decode_from_worker(wire.encode([message]))
        self.world.messages += 1
        self._deliver("up", lambda: self._arrive(copy))

    def _arrive(self, message):
        if isinstance(message, wire.Hello):
            self.operator.links[self.worker.key] = self
        self.operator.submit(events.WorkerSaid(self.worker.key, [message]))

    def to_worker(self, messages):
        copies = wire.decode_to_worker(wire.encode(messages))
        self._deliver("down", lambda: self.worker.hear(copies))

    def cut(self):
        self.open, self.worker.connection = False, None
        if self.operator.links.get(self.worker.key) is self:
            del self.operator.links[self.worker.key]
            self.operator.submit(events.WorkerDisconnected(self.worker.key))


class Operator:
    """What the engine and a shell do for the core."""

    def __init__(self, world, epoch):
        self.world, self.links, self.inbox = world, {}, []
        self.core = Scheduler(
            Config(epoch, tracing=True, worker_startup=world.weather.pod_start, **world.config)
        )
        self.loading, self.opened, self.wakes_at = set(), False, None
        self.unanswered = {}  # since when each request has waited; a key starts with its Dispatch's UID

    def submit(self, event):
        self.inbox.append(event)
        self._wake(self.world.now)

    def _wake(self, at):
        if self.wakes_at is None or at < self.wakes_at:
            self.wakes_at = at
            self.world.at(at, self._step, at)

    def _step(self, at):
        if self.world.operator is not self or self.wakes_at != at:
            return
        happened, self.inbox, self.wakes_at = self.inbox, [], None
        for command in self.core.step(self.world.now, happened):
            getattr(self.world, f"_do_{type(command).__name__}")(self, command)
        if not self.opened and not self.loading:
            self.opened = True
            self.submit(events.Recovered())
        if self.core.next_step <= self.world.now:  # a slice of a large graph takes time too
            self._wake(self.world.now + self.world.delay(self.world.weather.write))
        else:
            self._wake(self.core.next_step + self.world.weather.late_tick)


class World(Api):
    def __init__(self, seed=0, weather=None, hosts=None, **config):
        self.random, self.weather = random.Random(seed), weather or Weather()
        self.hosts = hosts or {"host-a": {"zone": "east"}, "host-b": {"zone": "west"}}
        self.now, self._agenda, self._order = EPOCH, [], itertools.count()
        super().__init__()
        self.config, self.pool_statuses, self.pods = config, {}, {}
        self.attempts, self.spans, self.created, self.assignment_ids = [], [], [], set()
        self.notices = []
        self.messages = self.revokes = self.epoch = 0
        self.unreachable = set()  # workers that are cut off
        self.pod_problem = None
        self.protocol = wire.PROTOCOL  # of new workers
        self.volume = ""  # if set, all workers have their caches on it
        self.fetched_bytes = 0
        self.webhook = {}  # the behaviour of notifications, as of a task
        self.objects = {}  # what is at each of the users' URLs
        self.taints, self.deleting_hosts = {}, set()
        self.gates = False  # new pods wait for `ungate`
        self.quota = None  # the most pods that may exist
        self.observers = []
        self.operator = None
        self.start_operator()

    # Time

    def at(self, time, action, *args):
        heapq.heappush(self._agenda, (time, next(self._order), action, args))

    def after(self, seconds, action, *args):
        self.at(self.now + seconds, action, *args)

    def delay(self, usual):
        return usual * (1 + self.weather.jitter * self.random.random() ** 4)

    def run_until(self, condition, limit=600):
        deadline = self.now + limit
        while not condition():
            assert self._agenda and self._agenda[0][0] <= deadline, f"still waiting after {limit} s"
            self.now, _, action, args = heapq.heappop(self._agenda)
            action(*args)

    def run_for(self, seconds):
        over = []
        self.after(seconds, over.append, True)
        self.run_until(lambda: over, seconds + 1)

    def finish(self, *dispatches, limit=600):
        self.run_until(lambda: all(each.finished for each in dispatches), limit)

    # What users and faults do

    def tell(self, event):
        if self.operator:
            self.operator.submit(event)

    def warm(self, workers, name="default", **spec):
        """A pool of a fixed size, with its workers up. Returns the ones that are new."""
        before = set(self.pods)
        self.pool(name, **{"minWorkers": workers, "maxWorkers": workers} | spec)
        pool = self.operator.core.state.pool(Key(NAMESPACE, name))
        self.run_until(lambda: sum(each.availability.ready for each in pool.workers.values()) == workers)
        return [pod for key, pod in self.pods.items() if key not in before]

    def stop_operator(self):
        operator, self.operator = self.operator, None
        for pod in self.pods.values():
            if operator and pod.connection:
                pod.connection.cut()

    def start_operator(self):
        self.stop_operator()
        self.epoch += 1
        self.operator = Operator(self, self.epoch)
        self.hosts_changed()
        for name in self.pools:
            self.pool(name)
        for pod in self.pods.values():
            self._report(pod)
        for dispatch in self.dispatches.values():
            self.patch(dispatch)
        for name in self.applied:
            self._report_node(name)

    def hosts_changed(self):
        self.tell(events.HostsSeen(dict(self.hosts), dict(self.taints), frozenset(self.deleting_hosts)))
        for pod in self.pods.values():
            if pod.problem == "Unschedulable":
                self._schedule(pod)

    def ungate(self, pod):
        pod.gated = False
        self._schedule(pod)

    def kill(self, pod, report=True, reason="it was deleted"):
        """A worker dies. Unreported, it is as when its host loses power."""
        pod.lost |= pod.alive
        pod.alive = False
        for held in pod.running:
            held.attempt.ended = held.attempt.ended or self.now
        if pod.connection:
            pod.connection.cut()
        if report and self.pods.pop(pod.key, None):
            self.after(self.delay(0.01), self.tell, events.WorkerEnded(pod.key, reason))

    def evict(self, pod, grace=30):
        pod.terminating = True
        self._report(pod)
        self.after(grace if pod.alive else 0, self.kill, pod)
        if pod.alive:
            pod.sigterm()

    def started(self, attempt):
        for observer in self.observers:
            observer.started(attempt)
        self.attempts.append(attempt)

    def attempts_of(self, task):
        return [each for each in self.attempts if each.task == task and not each.teardown]

    def explain(self, dispatch, task):
        return "\n".join(self.operator.core.explain(dispatch.ref.uid, task)[0])

    # The cluster

    def _report(self, pod):
        if pod.key in self.pods:
            create = pod.create
            self.tell(
                events.WorkerSeen(
                    *(pod.key, create.pool, create.revision, create.dedicated, pod.host, pod.labels),
                    *(pod.admitted, pod.protected, pod.terminating, pod.problem, pod.created_at),
                    *(create.image, create.group, pod.gated),
                )
            )

    def _boot(self, pod):
        if pod.key in self.pods and not pod.terminating:
            pod.alive = True
            self._connect(pod)

    def _connect(self, pod):
        if not pod.alive:
            return
        reachable = self.operator and self.operator.opened and pod not in self.unreachable
        if not pod.connection and reachable and pod.key in self.pods:
            pod.admitted = True
            self._report(pod)
            pod.connection = Connection(self, pod)
            pod.say(pod.hello())
        self.after(0.5 + self.random.random() / 2, self._connect, pod)

    def _do_Send(self, operator, command):
        if link := operator.links.get(command.worker):
            assigned = (each for each in command.messages if isinstance(each, wire.Assign))
            link.worker.sent.update((each.dispatch, each.node, each.index) for each in assigned)
            link.to_worker(command.messages)

    def _do_CreateWorker(self, operator, command):
        assert command.worker not in self.pods
        if self.quota is not None and len(self.pods) >= self.quota:
            refusal = events.WorkerEnded(command.worker, "exceeded quota", over_quota=True)
            self.after(self.delay(0.02), self.tell, refusal)
            return
        pod = self.pods[command.worker] = SimulatedWorker(self, command, None)
        pod.created_at, pod.gated = self.now, self.gates
        self.created.append(pod)
        self._schedule(pod)

    def _allows(self, create, host):
        where, spread, labels = create.location, create.spread, self.hosts[host]
        if host not in (where.hosts or self.hosts) or host in where.avoid_hosts or host in self.taints:
            return False
        if spread:

            def domain(name):
                return name if spread.scope == "host" else self.hosts.get(name, {}).get(spread.scope)

            apart = [
                p for p in self.pods.values() if p.create.group == create.group or p.name in spread.apart_from
            ]
            if domain(host) in {None, *(domain(pod.host) for pod in apart)}:
                return False
        return dict(where.host_labels).items() <= labels.items()

    def _schedule(self, pod):
        hosts = [] if pod.gated else [name for name in self.hosts if self._allows(pod.create, name)]
        pod.host = min(hosts, key=lambda name: sum(p.host == name for p in self.pods.values()), default=None)
        pod.problem = self.pod_problem if pod.host else "SchedulingGated" if pod.gated else "Unschedulable"
        self.after(self.delay(0.02), self._report, pod)
        if not pod.problem:
            self.after(self.delay(self.weather.pod_start), self._boot, pod)

    def _do_DeleteWorker(self, operator, command):
        pod = self.pods.get(command.worker)
        if pod and command.lost:
            pod.lost = True  # a worker that is cut off does not learn of it, and runs on for a while
            del self.pods[pod.key]
            self.after(self.delay(1.0), self.kill, pod)
        elif pod:
            assert not pod.held or not pod.alive or pod.lies, "a busy worker was removed"
            self.evict(pod)

    def _do_ProtectWorker(self, operator, command):
        if pod := self.pods.get(command.worker):
            pod.protected = command.protected

    def _do_WritePool(self, operator, command):
        self.pool_statuses[command.pool.name] = command.status

    def _do_ItemsRecorded(self, operator, command):
        """A simulated client polls."""

    def _do_Notice(self, operator, command):
        self.notices.append(command)

    def _do_EmitSpan(self, operator, command):
        self.spans.append(command)

    def _do_StepDown(self, operator, command):
        self.after(0, lambda: self.operator is operator and self.start_operator())


def task(name, seconds=0.001, *, after=(), uses=(), fields=None, **behaviour):
    """A task for `World.apply`. `fields` are its fields as in a manifest."""
    return {
        "name": name,
        "call": "sim:work",
        "args": [{"$from": parent} for parent in uses],
        "kwargs": {"seconds": seconds, **behaviour},
        "dependsOn": list(after),
        **(fields or {}),
    }


def tasks(count, seconds=0.001, prefix="t", **more):
    return [task(f"{prefix}{number}", seconds, **more) for number in range(count)]
