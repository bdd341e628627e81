"""Acts on the operator's messages, and reports the worker's state when it connects."""

import asyncio
import logging
import time

from towline.protocol import names, wire
from towline_worker.execution import stacks
from towline_worker.execution.activity import Activity, Components
from towline_worker.execution.attempt import Attempt
from towline_worker.execution.setups import Setup
from towline_worker.execution.slots import Slots
from towline_worker.processes.owners import Owner
from towline_worker.storage.neighbours import volume_of

log = logging.getLogger(__name__)


class Agent:
    def __init__(self, components: Components) -> None:
        self._components = components
        self._volume = volume_of(components.settings)
        self._link = components.link
        self._slots = Slots(components.settings, components.link)
        self._dispatches: dict[str, Owner] = {}
        self._setups: dict[str, Setup] = {}
        self._answering: set[asyncio.Task[None]] = set()
        self._cordoned = False
        self._terminating = False
        self._reported_empty = False
        self._abandoned = False
        self._linked_at = 0.0
        self._should_exit = asyncio.Event()

    async def wait_for_exit(self) -> None:
        await self._should_exit.wait()
        if self._abandoned:  # the operator is gone, so executors must tear down here
            await self._slots.stop_all(timeout=4 * self._components.settings.grace)

    def drain(self) -> None:
        """Handle SIGTERM: finish the running tasks, and exit once their outcomes are recorded."""
        if not self._terminating:
            log.info("Draining")
            self._terminating = True
            self._link.send(wire.Draining())
            self._cordon()

    def abandon(self) -> None:
        """Stop the tasks and exit."""
        self._abandoned = self._cordoned = True
        self._should_exit.set()

    def hello(self, epoch: int) -> wire.Hello:
        """The first message on each connection, which lists all that this worker holds."""
        components = self._components
        self._drop_definitions()
        setups = [setup.owner for setup in self._setups.values()]
        return wire.Hello(
            protocol=wire.PROTOCOL,
            slots=components.settings.slots,
            epoch=epoch,
            address=components.settings.address,
            capacity=components.cgroup.capacity(),
            holdings=self._slots.holdings(),
            cached=components.cache.digests(),
            preparing=[owner.id for owner in setups if owner.is_preparing],
            prepared={owner.id: owner.setup_error for owner in setups if not owner.is_preparing},
            draining=self._cordoned,
            linked_at=self._linked_at,
            volume=self._volume,
        )

    def welcomed(self) -> None:
        """The operator has accepted the connection: resend what may have been lost with the previous one."""
        self._linked_at = self._linked_at or time.time()
        self._components.counters.ask_again()
        for attempt in self._slots.attempts():
            attempt.report_stall_again()
        self._reported_empty = False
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
                self._components.counters.answer(message)
            case wire.Forget():
                self._forget(message)
            case wire.Prepare():
                self._prepare(message)
            case wire.Cordon():
                self._reported_empty = False
                self._cordon()
            case wire.AskStacks():
                self._answering.add(answering := asyncio.create_task(self._send_stacks(message)))
                answering.add_done_callback(self._answering.discard)
            case wire.Dismiss():
                log.warning("Dismissed: %s", message.reason)
                self._cordoned = True
                self._slots.release_queue()
                self._should_exit.set()

    async def _send_stacks(self, ask: wire.AskStacks) -> None:
        setups: list[Activity] = [setup] if (setup := self._setups.get(ask.dispatch)) else []
        self._link.send(await stacks.collect(ask, self._slots.running(), setups))

    def _define(self, given: wire.DefineDispatch) -> None:
        self._components.spans.configure(given.otel)
        if given.dispatch not in self._dispatches:  # a known Dispatch keeps its counters and its setup
            self._dispatches[given.dispatch] = Owner(
                given.dispatch,
                given.code,
                self._runnable(given.setup),
                given.name,
                given.namespace,
                given.parameters,
                given.trace or names.trace_id(given.root or given.dispatch),
                given.sampled,
                given.scheduled_time,
            )

    def _runnable(self, steps: list[wire.SetupStep]) -> list[wire.SetupStep]:
        """Drop Python steps if the image has no Python, so that the Dispatch's commands can still run."""
        if self._components.processes.python.problem is None:
            return steps
        return [step for step in steps if not step.invocation.call]

    def _drop_definitions(self) -> None:
        """Forget idle Dispatches and all task definitions.

        The operator sends them again on each connection, and a `Forget` may have been lost with the previous
        one.
        """
        in_use = {attempt.owner for attempt in self._slots.attempts()}
        for owner in list(self._dispatches.values()):
            owner.tasks.clear()
            if not (owner in in_use or owner.counters or owner.ports or owner.steps or owner.setup):
                self._forget(wire.Forget(owner.id))

    def _assign(self, assign: wire.Assign) -> None:
        if assign.id in self._slots:
            return
        if self._cordoned:
            self._link.send(wire.Released([assign.id]))
            return
        owner = self._dispatches[assign.dispatch]
        # The operator defines a plain task again for each assignment and sends no `Forget` for it.
        task = owner.tasks.pop(assign.node) if assign.index is None else owner.tasks[assign.node]
        self._slots.add(Attempt(self._components, owner, task, assign))

    def _prepare(self, prepare: wire.Prepare) -> None:
        owner = self._dispatches[prepare.dispatch] if prepare.dispatch else self._pool_for(prepare)
        if owner.id not in self._setups:
            self._setups[owner.id] = Setup(self._components, owner)
        self._setups[owner.id].prepare(prepare.host_steps)

    def _pool_for(self, prepare: wire.Prepare) -> Owner:
        """The pool as an `Owner`. A change of its code, steps or requirements replaces the earlier one."""
        pool, code = self._components.pool, prepare.code or wire.Code("")
        wanted = code, prepare.steps, prepare.requirements
        if pool is None or (pool.code, pool.steps, pool.requirements) != wanted:
            if pool:
                self._end(pool)
            pool = self._components.pool = Owner(
                wire.POOL_SETUP, code, prepare.steps, requirements=prepare.requirements
            )
        return pool

    def _forget(self, forget: wire.Forget) -> None:
        if (owner := self._dispatches.get(forget.dispatch)) is None:
            return
        if forget.node is not None:
            owner.tasks.pop(forget.node, None)
            return
        del self._dispatches[owner.id]
        self._end(owner)
        components = self._components
        owners = [
            components.pool,
            *self._dispatches.values(),
            *(each.owner for each in self._slots.attempts()),
        ]
        wanted = {each.code.id for each in owners if each}
        components.bundles.keep_only(wanted | components.processes.code_in_use())

    def _end(self, owner: Owner) -> None:
        if setup := self._setups.pop(owner.id, None):
            setup.end()
        self._components.processes.owner_ended(owner)

    def _cordon(self) -> None:
        """Take no more assignments, and return the queued ones to the operator."""
        self._cordoned = True
        self._slots.release_queue()
        self._check_empty()

    def _check_empty(self) -> None:
        """Tell the operator once a cordoned worker holds nothing, and exit if it is draining."""
        if self._cordoned and self._slots.is_empty():
            if not self._reported_empty:
                self._reported_empty = True
                self._link.send(wire.Empty())
            if self._terminating:
                self._should_exit.set()
