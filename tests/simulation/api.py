"""The simulated API server. The engine's code for loading, caching and children runs on it and the store."""

import asyncio
from dataclasses import dataclass, field

from tests.simulation.store import MemoryStore

from towline.data import encoded
from towline.protocol import names
from towline.resources.dispatch import DispatchStatus
from towline.resources.node import NodeStatus
from towline.store import layout
from towline_operator.core.model import events
from towline_operator.core.model.events import DispatchRef, Key
from towline_operator.engine import archiving, cache, children, loading, segments, template_loading
from towline_operator.engine.platform import Forbidden, Rejected
from towline_operator.store.base import StoreError

NAMESPACE = "sim"
_LOOP = asyncio.new_event_loop()


def at_once(work):
    """Run the engine's code to its end. The caller accounts for the time that the store has taken."""
    return _LOOP.run_until_complete(work)


@dataclass
class StoredDispatch:
    ref: DispatchRef
    spec: dict
    created: float
    status: DispatchStatus | None = None
    nodes: dict[int, tuple[NodeStatus, int]] = field(default_factory=dict)
    specs: dict[int, dict] = field(default_factory=dict)  # of its Nodes
    node_writes: int = 0
    deleted: bool = False

    @property
    def finished(self):
        return self.status is not None and self.status.phase.terminal

    def node(self, task):
        return next((self.nodes[id][0] for id in self.nodes if self.specs[id]["task"] == task), None)

    def seen(self):
        return events.DispatchSeen(self.ref, self.spec, self.status and self.status.to_json(), self.created)


class Api:
    """The half of `World` that keeps records."""

    def __init__(self):
        self.dispatches, self.pools, self.store = {}, {}, MemoryStore(self)
        self.applied, self.refused = {}, {}  # Nodes that no Dispatch has taken, by name
        self.private_pools, self.templates = {}, {}
        self.forbids = None  # the answer to each request to create a pool or a Dispatch

    # What users do

    def pool(self, name="default", **spec):
        self.pools[name] = self.pools.get(name, {}) | spec
        self.tell(events.PoolSeen(Key(NAMESPACE, name), self.pools[name]))

    def template(self, name, spec):
        generation = self.templates[name]["metadata"]["generation"] + 1 if name in self.templates else 1
        self.templates[name] = {"metadata": {"uid": f"uid-{name}", "generation": generation}, "spec": spec}

    def apply(self, tasks, name=None, **spec):
        uid = f"uid-{len(self.dispatches)}"
        ref = DispatchRef(NAMESPACE, name or uid, uid, spec.get("parent", {}).get("root", ""))
        spec = spec if "template" in spec else {"tasks": tasks} | spec
        dispatch = self.dispatches[uid] = StoredDispatch(ref, spec, self.now)
        self.patch(dispatch)
        return dispatch

    def patch(self, dispatch, **spec):
        dispatch.spec = dispatch.spec | spec
        if not dispatch.deleted:
            self.tell(dispatch.seen())

    def delete(self, dispatch):
        dispatch.deleted = True
        self.tell(events.DispatchDeleted(dispatch.ref.uid))
        if self.operator:
            prefix = layout.prefix(NAMESPACE, dispatch.ref.uid)
            self._retrying(self.operator, (dispatch.ref.uid, "free"), lambda: self.store.delete(prefix))
        for child in self.children(dispatch):
            self.after(self.delay(0.5), self.delete, child)

    def children(self, dispatch):
        return [
            each
            for each in self.dispatches.values()
            if each.spec.get("parent", {}).get("uid") == dispatch.ref.uid
        ]

    def named(self, name):
        return next(
            (each for each in self.dispatches.values() if each.ref.name == name and not each.deleted), None
        )

    def apply_node(self, dispatch, task, name=None):
        definition = {key: value for key, value in task.items() if key != "name"}
        owner = getattr(dispatch, "ref", Key(NAMESPACE, dispatch)).name
        name = name or f"{owner}-{task['name']}"
        self.applied[name] = {"dispatch": owner, "task": task["name"], "definition": definition}
        self.after(self.delay(0.005), self._report_node, name)

    def _report_node(self, name):
        if name in self.applied:
            self.tell(events.NodeSeen(Key(NAMESPACE, name), self.applied[name], "applied"))

    def edit_node(self, dispatch, task, **fields):
        for id, (status, _) in dispatch.nodes.items():
            if dispatch.specs[id]["task"] == task and not status.phase.terminal:
                dispatch.specs[id] = dispatch.specs[id] | fields
                dispatch.nodes[id] = status, next(self._order) + 10**6
                stored = self._stored(dispatch.ref.uid, id)
                self.tell(
                    events.NodeSeen(
                        Key(NAMESPACE, stored.name), stored.spec, stored.version, dispatch.ref.uid
                    )
                )

    def decide(self, dispatch, task, approved=True, by="ann", **more):
        """As the admission policy allows it: once, and only while the task waits."""
        status = dispatch.node(task)
        decided = any(each["task"] == task and "decision" in each for each in dispatch.specs.values())
        if status and status.approval and not decided:
            self.edit_node(dispatch, task, decision={"approved": approved, "by": by, **more})

    def delete_node(self, dispatch, task):
        (id,) = (id for id, spec in dispatch.specs.items() if spec["task"] == task)
        del dispatch.nodes[id], dispatch.specs[id]
        self.tell(events.NodeDeleted(dispatch.ref.uid, task))

    def items(self, dispatch, node_id):
        status = dispatch.nodes[node_id][0]
        node = events.StoredNode(node_id, status, "")

        async def read(digest):
            return self.stored_object(dispatch, digest)

        at_once(segments.read_items(node, read))
        return node.items

    def stored_object(self, dispatch, digest):
        return self.store.objects.get(loading.object_key(dispatch.ref, digest))

    # `Records`, as far as the engine's helpers use it

    async def read_nodes(self, ref):
        return [self._stored(ref.uid, node_id) for node_id in self.dispatches[ref.uid].nodes]

    async def read_applied(self, ref):
        named = {name: spec for name, spec in self.applied.items() if spec["dispatch"] == ref.name}
        return [events.NodeSeen(Key(NAMESPACE, name), spec, "applied") for name, spec in named.items()]

    async def read_dispatch(self, namespace, name):
        return self.named(name) and self.named(name).seen()

    async def read_template(self, key):
        return self.templates.get(key.name)

    async def create_child(self, parent, name, spec):
        if self.forbids:
            raise Forbidden(self.forbids)
        if not self.dispatches[parent.uid].deleted:
            self.patch(self.named(name) or self.apply(name=name, **{"tasks": []} | spec))

    async def write_archive(self, ref, archive):
        self.dispatches[ref.uid].status.archive = archive

    async def delete_nodes(self, ref):
        assert self.dispatches[ref.uid].status.archive, (
            "Nodes were removed before their archive was on record"
        )
        self.dispatches[ref.uid].nodes.clear()

    # The core's commands

    def _soon(self, operator, work):
        self.after(self.delay(self.weather.write), lambda: self.operator is operator and work())

    def _retrying(self, operator, key, request, answer=lambda result: None):
        """As the engine does: run `request` until the store has served it, then give `answer` its result."""

        def attempt():
            self.store.take_seconds()
            try:
                result = at_once(request())
            except StoreError:
                self.after(self.store.take_seconds() + 0.2, lambda: self.operator is operator and attempt())
            else:
                self.after(self.store.take_seconds(), answered, result)

        def answered(result):
            operator.unanswered.pop(key, None)
            answer(result)

        operator.unanswered.setdefault(key, self.now)
        self._soon(operator, attempt)

    def _do_RequestPool(self, operator, command):
        if self.forbids:
            return operator.submit(events.RequestFailing(command.pool, "create it", self.forbids))
        if command.private or command.pool.name == "default":
            self._soon(operator, lambda: self.pool(command.pool.name, **(command.private or (None, {}))[1]))
        if command.private:
            self.private_pools[command.pool.name] = self.dispatches[command.private[0].uid]
            self.after(1, self._collect_pool, command.pool)

    def _collect_pool(self, pool):
        if self.private_pools[pool.name].deleted:
            self._delete_pool(pool)
        elif pool.name in self.pools:
            self.after(1, self._collect_pool, pool)

    def _delete_pool(self, pool):
        if self.pools.pop(pool.name, None) is not None:
            self.tell(events.PoolDeleted(pool))

    def _do_DeletePool(self, operator, command):
        self._soon(operator, lambda: self._delete_pool(command.pool))

    def _do_LoadDispatch(self, operator, command):
        uid = command.dispatch.uid

        async def load():
            try:
                retried = await loading.find_retried(self, self.store, command)
                loaded = await loading.read(self, self.store, command, retried)
                await template_loading.add_templates(self, self.store, command, retried, loaded)
                return loaded
            except template_loading.TemplateMissing as missing:
                return events.DispatchHeld(uid, str(missing))
            except Rejected as error:
                return events.DispatchLoaded(uid, error=str(error))

        def answer(loaded):
            operator.submit(loaded)
            operator.loading.discard(uid)
            if isinstance(loaded, events.DispatchHeld) and not self.dispatches[uid].finished:
                self.after(1, self._retrying, operator, (uid, "load"), load, answer)

        if command.resumed:
            operator.loading.add(uid)
        self._retrying(operator, (uid, "load"), load, answer)

    def _do_CompileGraph(self, operator, command):
        self._soon(operator, lambda: operator.submit(events.GraphCompiled(command.uid, command.compile())))

    def _do_LookUp(self, operator, command):
        job = command.dispatch.uid, command.node_id, command.index
        self._retrying(
            operator,
            (*job, "cache"),
            lambda: cache.look_up(self.store, command),
            lambda record: operator.submit(events.LookedUp(*job, record)),
        )

    def _do_CreateChild(self, operator, command):
        """A request that is on its way lands even if its operator has died."""

        def create():
            try:
                at_once(children.create_child(self, self.store, command))
            except Rejected as error:
                operator.submit(events.ChildRefused(command.parent.uid, command.name, str(error)))
            except (StoreError, Forbidden) as error:
                kind = "forbidden" if isinstance(error, Forbidden) else "unavailable"
                operator.submit(events.ChildRefused(command.parent.uid, command.name, str(error), kind))

        self.after(self.delay(self.weather.write), create)

    def _do_CancelDispatch(self, operator, command):
        self._soon(operator, lambda: self.patch(self.dispatches[command.dispatch.uid], cancel=True))

    def _do_DeleteDispatch(self, operator, command):
        self._soon(operator, lambda: self.delete(self.dispatches[command.dispatch.uid]))

    def _do_ArchiveDispatch(self, operator, command):
        uid = command.dispatch.uid
        self._retrying(
            operator,
            (uid, "archive"),
            lambda: archiving.archive_nodes(self, self.store, command),
            lambda _: operator.submit(events.Archived(uid)),
        )

    def _do_ListApplied(self, operator, command):
        def listing():
            for node in at_once(self.read_applied(command.dispatch)):
                operator.submit(node)
            operator.submit(events.AppliedListed(command.dispatch.uid, command.closing))

        self._soon(operator, listing)

    def _do_RefuseNode(self, operator, command):
        def refuse():
            if self.applied.pop(command.node.name, None):
                self.refused[command.node.name] = command.status

        self._soon(operator, refuse)

    def _stored(self, uid, node_id):
        dispatch = self.dispatches[uid]
        if node_id not in dispatch.nodes:
            return None
        (status, version), spec = dispatch.nodes[node_id], dispatch.specs[node_id]
        name = spec.get("name") or names.node_name(dispatch.ref.name, uid, spec["task"])
        return events.StoredNode(node_id, status.model_copy(deep=True), str(version), spec, name)

    def _write(self, operator, command, node_id, apply):
        """A write may fail, or land unanswered. One in flight lands even if its operator has died."""
        uid, chance, weather = command.dispatch.uid, self.random.random(), self.weather
        failed = events.WriteFailed(uid, node_id, "injected")

        async def store():
            for data in () if self.dispatches[uid].deleted else command.objects:
                await self.store.put(loading.object_key(command.dispatch, encoded.digest_of(data)), data)
            for entry in getattr(command, "cached", ()):
                await cache.save(self.store, command.dispatch, entry)

        def land():
            answer = apply(self.dispatches[uid]) if chance >= weather.write_fails else failed
            answered = chance >= weather.write_fails + weather.write_unanswered
            self.after(self.delay(weather.write / 2), report, answer if answered else failed)

        def report(answer):
            if answer is not failed:
                operator.unanswered.pop((uid, node_id), None)
            operator.submit(answer)

        operator.unanswered.setdefault((uid, node_id), self.now)
        self.store.take_seconds()
        try:
            at_once(store())
        except StoreError:
            self.after(self.store.take_seconds(), report, failed)
        else:
            self.after(self.store.take_seconds() + self.delay(weather.write / 2), land)

    def _do_WriteNode(self, operator, command):
        uid, node_id = command.dispatch.uid, command.node_id
        status = NodeStatus.model_validate(command.status.to_json())

        def apply(dispatch):
            name, spec = command.applied or (None, {"task": command.task})
            same = (id for id in dispatch.nodes if dispatch.specs[id]["task"] == command.task)
            found_id = next(same, None)
            found = found_id is not None
            version = (
                "applied" if name in self.applied else str(dispatch.nodes[found_id][1]) if found else None
            )
            if command.version != version or (not found and node_id in dispatch.nodes):
                # With none of that name, a late write may have taken this id for another Node.
                return events.NodeConflict(uid, node_id, self._stored(uid, found_id if found else node_id))
            for observer in self.observers:
                observer.node_written(dispatch, node_id, status)
            self.applied.pop(name, None)
            dispatch.node_writes += 1
            dispatch.nodes[node_id] = status, dispatch.node_writes
            dispatch.specs.setdefault(node_id, spec | {"name": name, "nodeId": node_id})
            return events.NodeWritten(uid, node_id, str(dispatch.node_writes))

        self._write(operator, command, node_id, apply)

    def _do_WriteDispatch(self, operator, command):
        status = DispatchStatus.model_validate(command.status.to_json())

        def apply(dispatch):
            if not dispatch.finished and self.operator is operator:
                dispatch.status = status
                for observer in self.observers:
                    observer.dispatch_written(dispatch)
            return events.DispatchWritten(dispatch.ref.uid)

        self._write(operator, command, None, apply)
