"""A worker that keeps to the wire protocol, and runs tasks as nothing but the passing of virtual time.

A task's behaviour is in its keyword arguments: `seconds` (one number, or one for each item), `fails` (how
many attempts raise), `memory` (what it really uses), `bytes` (the size of its result), `returns`,
`stores` ("object" or "nested": a result that refers to the store), `counts` and `child` (the spec of a
workflow to return). The version of the object at a URL is in `world.objects`.
"""

import json
from dataclasses import dataclass, field

import msgspec

from towline.data import encoded
from towline.protocol import wire
from towline_operator.engine.loading import object_key
from towline_operator.store.base import StoreError

BANDWIDTH = 100e6


@dataclass
class Attempt:
    """What really happened, for the checkers."""

    id: str
    dispatch: str
    node: int
    task: str
    index: int | None
    number: int
    worker: "SimulatedWorker"
    started: float
    rank: wire.Rank | None = None
    teardown: wire.Teardown | None = None
    ended: float | None = None
    failure: str | None = None
    result: str | None = None
    definition: wire.DefineTask | None = None
    item: str | None = None
    files: dict[str, str] = field(default_factory=dict)
    child: bool = False
    reused: wire.Reusable | None = None
    counted: list[int] = field(default_factory=list)


@dataclass
class Held:
    assign: wire.Assign
    task: wire.DefineTask
    attempt: Attempt | None = None
    outcome: wire.Outcome | None = None
    cancelled: bool = False
    address: str | None = None
    stalled: bool = False
    versions: str | None = None

    def behaviour(self, name, default=None):
        if self.task.webhook:
            return self.attempt.worker.world.webhook.get(name, default)
        value = json.loads(self.task.invocation.kwargs.get(name, "null"))
        if isinstance(value, list) and name != "returns":
            return value[(self.assign.index or 0) % len(value)]
        return default if value is None else value


class SimulatedWorker:
    def __init__(self, world, create, host):
        self.world, self.create, self.host = world, create, host
        self.key, self.name = create.worker, create.worker.name
        self.slots = 1 if create.dedicated else create.spec.slots
        self.memory = create.resources.get("memory", 16e9)
        self.labels = (create.spec.template.get("metadata") or {}).get("labels") or {}
        self.alive = self.admitted = self.draining = self.terminating = self.protected = False
        self.lost = False  # it died, or was given up, while it might hold something
        self.lies = False  # it does not keep to the protocol
        self.problem, self.protocol = None, world.protocol
        self.connection = None
        self.epoch = 0
        self.held, self.tasks, self.dispatches = {}, {}, {}
        self.cached, self.preparing, self.prepared, self.counting = set(), set(), {}, {}
        self.setups_run = []
        self.last_began = 0.0  # a task or a setup
        self.connected_at = None
        self.sent = set()  # the jobs that were ever assigned to it, whether or not it has heard

    @property
    def running(self):
        return [held for held in self.held.values() if held.attempt and not held.outcome]

    @property
    def queued(self):
        return [held for held in self.held.values() if not held.attempt]

    @property
    def finished(self):
        return [held for held in self.held.values() if held.outcome]

    def has(self, resource):
        return self.create.resources.get(resource, {"cpu": 8, "memory": self.memory}.get(resource, 0))

    def hello(self):
        holdings = [
            wire.Holding(
                id=id,
                dispatch=held.assign.dispatch,
                node=held.assign.node,
                attempt=held.assign.attempt,
                index=held.assign.index,
                teardown=held.assign.teardown is not None,
                started=held.attempt and held.attempt.started,
                outcome=held.outcome,
                address=held.address,
            )
            for id, held in self.held.items()
        ]
        self.tasks, self.dispatches = {}, {}
        return wire.Hello(
            protocol=self.protocol,
            slots=self.slots,
            epoch=self.epoch,
            address="10.0.0.1",
            capacity={"cpu": 8, "memory": self.memory},
            holdings=holdings,
            cached=sorted(self.cached),
            preparing=sorted(self.preparing),
            prepared=dict(self.prepared),
            draining=self.draining,
            linked_at=self.connected_at or 0.0,
            volume=self.world.volume,
        )

    def say(self, message):
        if self.connection:
            self.connection.to_operator(message)

    def hear(self, messages):
        for message in msgspec.msgpack.decode(wire.encode(messages), type=list[wire.ToWorker]):
            if self.alive:
                getattr(self, f"_on_{type(message).__name__}")(message)
        self.advance()

    def _on_Welcome(self, message):
        self.epoch = message.epoch
        self.connected_at = self.connected_at or self.world.now
        for count, _ in self.counting.values():
            self.say(count)

    def _on_DefineDispatch(self, message):
        self.dispatches[message.dispatch] = message

    def _on_DefineTask(self, message):
        assert message.dispatch in self.dispatches
        self.tasks[message.dispatch, message.node] = message

    def _on_Assign(self, message):
        assert message.id not in self.world.assignment_ids, "an assignment id was used twice"
        self.world.assignment_ids.add(message.id)
        task = self.tasks[message.dispatch, message.node]
        if self.protocol < 2:
            instant = self.dispatches[message.dispatch].scheduled_time
            assert not (task.urls or task.publish or task.webhook or instant), "it would ignore a field"
            assert not str(task.invocation.call).startswith("towline.authoring."), "it lacks that module"
        if self.dispatches[message.dispatch].setup and not task.webhook:
            assert self.prepared[message.dispatch] is None, "a task came before its Dispatch's setup"
        if (self.create.spec.setup or self.create.spec.requirements) and not self.create.image:
            assert self.prepared[wire.POOL_SETUP] is None, "a task came before its pool's setup"
        if self.draining:
            self.say(wire.Released([message.id]))
        else:
            self.held[message.id] = Held(message, task)

    def _release(self, ids):
        released = [id for id in ids if id in self.held and not self.held[id].attempt]
        for id in released:
            del self.held[id]
        if released:
            self.say(wire.Released(released))
        return [id for id in ids if id not in released]

    def _on_Revoke(self, message):
        self.world.revokes += len(message.ids)
        if kept := self._release(message.ids):
            self.say(wire.Kept(kept))

    def _on_Cancel(self, message):
        for held in filter(None, map(self.held.get, self._release(message.ids))):
            if not held.outcome and not held.cancelled:
                held.cancelled = True
                self.world.after(held.behaviour("grace", 0.01), self._finish, held, "Cancelled")

    def _on_Recorded(self, message):
        for id in message.ids:
            held = self.held.pop(id, None)
            assert held is None or held.outcome, "a running task was acknowledged"

    def _on_Forget(self, message):
        if message.node is None:
            self.prepared.pop(message.dispatch, None)
        self.tasks = {
            (dispatch, node): task
            for (dispatch, node), task in self.tasks.items()
            if dispatch != message.dispatch or message.node not in (None, node)
        }

    def _on_Cordon(self, message):
        self.draining = True
        self._release(list(self.held))

    def _on_Prepare(self, message):
        setup = message.dispatch or wire.POOL_SETUP
        steps = self.dispatches[setup].setup if setup else message.steps
        steps = [step for step in steps if step.per != "host" or message.host_steps]
        self.preparing.add(setup)
        self.last_began = self.world.now
        self.setups_run += [(setup, step.per) for step in steps]
        calls = {step.invocation.call for step in steps}
        flaked = "sim:flaky" in calls and self.setups_run.count(self.setups_run[-1]) <= 2
        error = "boom" if "sim:broken" in calls or flaked else None
        self.world.after(0.2, self._prepared, setup, error)

    def _prepared(self, setup, error):
        self.preparing.discard(setup)
        self.prepared[setup] = error
        self.say(wire.Prepared(setup, error))

    def _on_Counted(self, message):
        if message.request in self.counting:
            _, held = self.counting.pop(message.request)
            if message.error is None:
                held.attempt.counted.append(message.value)
            self._work(held)

    def _on_Dismiss(self, message):
        self.world.kill(self, report=False)

    def sigterm(self):
        self.say(wire.Draining())
        self._on_Cordon(None)
        self.advance()

    def advance(self):
        if not self.alive:
            return
        for held in self.queued[: self.slots - len(self.running)]:
            self._start(held)
        if self.draining and not self.held:
            self.say(wire.Empty())
            if self.terminating:
                self.world.after(0.05, self.world.kill, self)

    def _start(self, held):
        assign, world = held.assign, self.world
        held.attempt = Attempt(
            *(assign.id, assign.dispatch, assign.node, held.task.name, assign.index, assign.attempt),
            *(self, world.now, assign.rank, assign.teardown),
        )
        held.attempt.definition, held.attempt.item, held.attempt.files = held.task, assign.item, assign.files
        self.last_began = world.now
        world.started(held.attempt)
        if assign.brief:  # in a batch, a start is reported only once the task has gone on for a while
            world.after(0.01, lambda: held.outcome or self.say(wire.Started(assign.id, held.attempt.started)))
        else:
            self.say(wire.Started(assign.id, world.now))
        if assign.teardown:
            world.after(0.01, self._finish, held, None)
        elif held.task.service:
            world.after(0.1, self._serve, held)
        else:
            self._check_urls(held)
            self._work(held)

    def _check_urls(self, held):
        if held.task.urls or held.task.publish:
            found = [self.world.objects[json.loads(url)] for url in held.task.urls.values()]
            held.versions = encoded.digest_of(repr(found).encode())[:32]
            fits = (each for each in held.assign.reusable if each.versions == held.versions or not found)
            held.attempt.reused = next(fits, None)

    def _serve(self, held):
        if held.assign.attempt <= held.behaviour("fails", 0):
            self._finish(held, "Exception")
        elif self.alive and not held.outcome:
            held.address = f"{self.name}:80"
            self.say(wire.Ready(held.assign.id, held.address))

    def _work(self, held):
        if held.outcome:
            return
        if len(held.attempt.counted) < held.behaviour("counts", 0) and not held.cancelled:
            request = f"{held.assign.id}/{len(held.attempt.counted)}"
            count = wire.Count(request, held.assign.dispatch, "tickets", held.behaviour("scope", "dispatch"))
            self.counting[request] = count, held
            self.world.after(0.001, self.say, count)
            return
        inputs = {
            d: size
            for value in (*held.task.inputs.values(), held.assign.item or "")
            for d, size in encoded.stored_objects(value).items()
        }
        caches = [each.cached for each in self.world.pods.values() if each.alive and self.world.volume]
        missing = (digest for digest in inputs if not any(digest in each for each in (self.cached, *caches)))
        fetch = (size := sum(inputs[digest] for digest in missing)) / BANDWIDTH
        self.world.fetched_bytes += size
        self._cache(inputs)
        failure = "Exception" if held.assign.attempt <= held.behaviour("fails", 0) else None
        if sum(each.behaviour("memory", 0) for each in self.running) > self.memory:
            self.world.after(0.01, self._finish, held, "OutOfMemory")
            return
        self.world.after(fetch + held.behaviour("seconds", 0.001), self._finish, held, failure, fetch)

    def _cache(self, digests):
        if added := sorted(set(digests) - self.cached):
            self.cached.update(added)
            self.say(wire.Cached(added))

    def _finish(self, held, failure, fetch=0.0):
        if not self.alive or held.outcome:
            return
        attempt = held.attempt
        outcome = wire.Outcome(attempt.started, self.world.now, fetch_seconds=fetch)
        try:
            if failure:
                outcome.failure = wire.Failure(failure, f"{failure} in attempt {attempt.number}")
                outcome.shared = len(self.running) > 1
            elif reused := attempt.reused:
                outcome.result, outcome.files, outcome.reused_from = (
                    reused.result,
                    reused.files,
                    reused.source,
                )
            elif str(held.task.invocation.call).endswith(":as_child"):
                (name,) = json.loads(held.task.invocation.args)
                outcome.child = encoded.dumps({"template": name})
            elif (child := held.behaviour("child")) and not attempt.teardown:
                text = encoded.dumps(child["$literal"])
                outcome.child = (
                    encoded.dumps(self._put(held, text)) if encoded.store_if_large(text)[1] else text
                )
            else:
                files = {name: self._put(held, attempt.id + name, "file") for name in held.task.outputs}
                outcome.files = {name: encoded.dumps(marker) for name, marker in files.items()}
                outcome.result = self._result(held)
        except StoreError as error:
            held.stalled = True
            self.say(wire.Stalled(attempt.id, str(error)))
            self.world.after(0.2, self._finish, held, failure, fetch)
            return
        if not failure:
            outcome.versions = held.versions
            for name, url in held.task.publish.items():
                self.world.objects[json.loads(url)] = outcome.files[name]
        if held.stalled:
            self.say(wire.Stalled(attempt.id))
        held.outcome, attempt.ended, attempt.failure = outcome, self.world.now, failure
        attempt.child, attempt.result = bool(outcome.child), outcome.result
        self.say(wire.Finished(attempt.id, outcome))
        self.advance()

    def _put(self, held, text, format="json", size=None):
        """Returns the marker of the new object. With `size`, a few bytes stand for that many."""
        data, ref = text.encode(), self.world.dispatches[held.assign.dispatch].ref
        digest = encoded.digest_of(data)
        self.world.store.put_now(object_key(ref, digest), data)
        return {"$stored": {"digest": digest, "size": size or len(data), "format": format}}

    def _result(self, held):
        value = held.behaviour("returns", held.assign.id)
        if size := held.behaviour("bytes"):
            value = self._put(held, held.assign.id, "pickle", size)
            self._cache([value["$stored"]["digest"]])
        elif kind := held.behaviour("stores"):
            value = self._put(held, held.assign.id, "pickle")
            if kind == "nested":
                value = self._put(held, encoded.dumps({"inner": value}))
        return encoded.dumps(value)
