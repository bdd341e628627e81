"""Answers tasks' requests for counter values."""

import asyncio
import itertools
import os

from towline import context
from towline.protocol import limits, wire
from towline_worker.link import Link
from towline_worker.processes.owners import Owner


class Counters:
    def __init__(self, link: Link) -> None:
        self._link = link
        prefix = os.urandom(8).hex()
        self._ids = (f"{prefix}-{number}" for number in itertools.count())
        self._waiting: dict[str, tuple[wire.Count, asyncio.Future[wire.Counted]]] = {}

    async def next(self, owner: Owner, name: str, scope: context.Scope) -> int:
        """The counter's next value. Waits while the operator is unreachable, and may raise `CounterError`."""
        if scope == "worker":
            if name not in owner.counters and len(owner.counters) >= limits.COUNTERS:
                raise context.CounterError(f"a Dispatch can have at most {limits.COUNTERS:,} counters")
            value = owner.counters[name] = owner.counters.get(name, -1) + 1
            return value
        if owner.id == wire.POOL_SETUP:
            raise context.CounterError("counters belong to a Dispatch, so a pool's setup cannot use them")
        request = wire.Count(next(self._ids), owner.id, name, scope)
        answer = asyncio.get_running_loop().create_future()
        self._waiting[request.request] = request, answer
        self._link.send(request)
        try:
            counted: wire.Counted = await answer
        finally:
            del self._waiting[request.request]
        if counted.error is not None:
            raise context.CounterError(counted.error)
        return counted.value

    def answer(self, counted: wire.Counted) -> None:
        if (waiting := self._waiting.get(counted.request)) and not waiting[1].done():
            waiting[1].set_result(counted)

    def ask_again(self) -> None:
        """Resend the unanswered requests after a reconnection."""
        for request, _ in self._waiting.values():
            self._link.send(request)
