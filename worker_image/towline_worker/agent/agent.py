"""The agent: does what the operator says, and tells it what the worker holds."""

import asyncio
import logging
import time

from towline import names, wire
from towline_worker.execution.activity import Facilities
from towline_worker.execution.attempt import Attempt
from towline_worker.execution.setups import Setup
from towline_worker.execution.slots import Slots
from towline_worker.processes.owners import Scope

log = logging.getLogger(__name__)


class Agent:
    def __init__(self, facilities: Facilities) -> None:
        self._facilities = facilities
        self._link = facilities.link
        self._slots = Slots(facilities.settings, facilities.link)
        self._dispatches: dict[str, Scope] = {}
        self._setups: dict[str, Setup] = {}
        self._cordoned = False
        self._terminating = False
        self._said_empty = False
        self._abandoned = False
        self._linked_at = 0.0
        self._over = asyncio.Event()

    async def wait_until_over(self) -> None:
        await self._over.wait()
        if self._abandoned:  # no operator is left to run executors' teardowns on another worker
            await self._slots.stop_all(patience=4 * self._facilities.settings.grace)

    def drain(self) -> None:
        """SIGTERM: finish what has started, and exit once it is recorded."""
        if not self._terminating:
            log.info("Draining")
            self._terminating = True
            self._link.send(wire.Draining())
            self._cordon()

    def abandon(self) -> None:
        """Stop the tasks and exit."""
        self._abandoned = self._cordoned = True
        self._over.set()

    def hello(self, epoch: int) -> wire.Hello:
        facilities = self._facilities
        self._drop_definitions()
        setups = [setup.scope for setup in self._setups.values()]
        return wire.Hello(
            protocol=wire.PROTOCOL,
            slots=facilities.settings.slots,
            epoch=epoch,
            address=facilities.settings.address,
            capacity=facilities.cgroup.capacity(),
            holdings=self._slots.holdings(),
            cached=facilities.cache.digests(),
            preparing=[scope.id for scope in setups if scope.is_preparing],
            prepared={scope.id: scope.setup_error for scope in setups if not scope.is_preparing},
            draining=self._cordoned,
            linked_at=self._linked_at,
        )

    def welcomed(self) -> None:
        self._linked_at = self._linked_at or time.time()
        self._facilities.counters.ask_again()
        for attempt in self._slots.attempts():
            attempt.report_stall_again()
        self._said_empty = False
        self._check_empty()

    def handle(self, message: wire.ToWorker) -> None:
        match message:
            case wire.Assign():
                self._assign(message)
            case wire.Recorded():
                self._slots.recorded(message.ids)
                self._check_empty()
            case wire.DefineTask():
                self._dispatches[message.dispatch].tasks[message.node] = message
            case wire.DefineDispatch():
                self._define(message)
            case wire.Revoke():
                self._slots.revoke(message.ids)
            case wire.Cancel():
                self._slots.cancel(message.ids)
            case wire.Counted():
                self._facilities.counters.answer(message)
            case wire.Forget():
                self._forget(message)
            case wire.Prepare():
                self._prepare(message)
            case wire.Cordon():
                self._said_empty = False
                self._cordon()
            case wire.Dismiss():
                log.warning("Dismissed: %s", message.reason)
                self._cordoned = True
                self._slots.release_queue()
                self._over.set()

    def _define(self, given: wire.DefineDispatch) -> None:
        self._facilities.spans.configure(given.otel)
        if given.dispatch not in self._dispatches:  # else its counters and its setup must carry on
            self._dispatches[given.dispatch] = Scope(
                given.dispatch,
                given.code,
                self._runnable(given.setup),
                given.name,
                given.namespace,
                given.parameters,
                given.trace or names.trace_id(given.root or given.dispatch),
                given.sampled,
            )

    def _runnable(self, steps: list[wire.Step]) -> list[wire.Step]:
        """A Dispatch that sets up its Python tasks may have commands too, in images with no Python."""
        if self._facilities.processes.python.problem is None:
            return steps
        return [step for step in steps if not step.invocation.call]

    def _drop_definitions(self) -> None:
        """Each connection brings its own, and a `Forget` may have been lost with the last one."""
        in_use = {attempt.scope for attempt in self._slots.attempts()}
        for scope in list(self._dispatches.values()):
            scope.tasks.clear()
            if not (scope in in_use or scope.counters or scope.ports or scope.steps or scope.setup):
                self._forget(wire.Forget(scope.id))

    def _assign(self, assign: wire.Assign) -> None:
        if assign.id in self._slots:
            return
        if self._cordoned:
            self._link.send(wire.Released([assign.id]))
            return
        scope = self._dispatches[assign.dispatch]
        # A task with no items is defined anew for each assignment, and no Forget follows.
        task = scope.tasks.pop(assign.node) if assign.index is None else scope.tasks[assign.node]
        self._slots.add(Attempt(self._facilities, scope, task, assign))

    def _prepare(self, prepare: wire.Prepare) -> None:
        scope = self._dispatches[prepare.dispatch] if prepare.dispatch else self._pool_for(prepare)
        if scope.id not in self._setups:
            self._setups[scope.id] = Setup(self._facilities, scope)
        self._setups[scope.id].prepare(prepare.host_steps)

    def _pool_for(self, prepare: wire.Prepare) -> Scope:
        pool, code = self._facilities.pool, prepare.code or wire.Code("")
        wanted = code, prepare.steps, prepare.requirements
        if pool is None or (pool.code, pool.steps, pool.requirements) != wanted:
            if pool:
                self._end(pool)
            pool = self._facilities.pool = Scope(
                wire.POOL_SETUP, code, prepare.steps, requirements=prepare.requirements
            )
        return pool

    def _forget(self, forget: wire.Forget) -> None:
        if (scope := self._dispatches.get(forget.dispatch)) is None:
            return
        if forget.node is not None:
            scope.tasks.pop(forget.node, None)
            return
        del self._dispatches[scope.id]
        self._end(scope)
        facilities = self._facilities
        scopes = [
            facilities.pool,
            *self._dispatches.values(),
            *(each.scope for each in self._slots.attempts()),
        ]
        wanted = {each.code.id for each in scopes if each}
        facilities.bundles.keep_only(wanted | facilities.processes.code_in_use())

    def _end(self, scope: Scope) -> None:
        if setup := self._setups.pop(scope.id, None):
            setup.end()
        self._facilities.processes.scope_ended(scope)

    def _cordon(self) -> None:
        self._cordoned = True
        self._slots.release_queue()
        self._check_empty()

    def _check_empty(self) -> None:
        if self._cordoned and self._slots.is_empty():
            if not self._said_empty:
                self._said_empty = True
                self._link.send(wire.Empty())
            if self._terminating:
                self._over.set()
