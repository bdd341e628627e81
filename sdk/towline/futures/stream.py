"""Sends the calls that share task options in one thread, and receives their outcomes in another."""

import logging
import threading
from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING, Any

import msgspec

from towline.client import late_requests
from towline.errors import RunFailed, TowlineError, Unreachable
from towline.futures import history
from towline.futures.future import CallFuture, is_from_initializer
from towline.protocol import limits, open_items
from towline.protocol.open_items import Add, Item, Outcome, Poll, Progress

if TYPE_CHECKING:
    from towline.futures.session import Session

_BATCH_ITEMS = 4096
_BATCH_BYTES = 384 * limits.KIB  # with its quotes escaped, a batch stays within the gateway's 1 MiB
_HEARTBEAT_SECONDS = 15.0  # an empty batch is the heartbeat while a callback blocks the receiving thread
_ITEM_OVERHEAD = 48
_decode_progress = msgspec.json.Decoder(Progress).decode


class Stream:
    """The session's lock guards the fields. No future is given its outcome while that is held."""

    def __init__(self, session: "Session", task: str, *, is_cached: bool) -> None:
        self.session, self.task, self.is_cached = session, task, is_cached
        self.history = history.CallHistory() if session.name else None
        self.inherited = 0  # items that earlier programs added to this run
        self._unsent: dict[CallFuture[Any], Item] = {}
        self._sent: dict[int, CallFuture[Any]] = {}
        self._total = 0
        self._failure: RunFailed | None = None  # of the task as a whole
        self._segment: str | None = None  # every outcome up to this one has been delivered
        self._has_work = threading.Condition(session.lock)
        self._threads = [
            threading.Thread(target=session.guard, args=[work], name=f"towline-{task}", daemon=True)
            for work in (self._send, self._receive)
        ]

    def attach(self, number: int) -> None:
        """Take over a task of a run that an earlier program has left."""
        assert self.history
        found = late_requests.retry_until_authorized(lambda: self._add(Add(self.task)))
        self.history.read(number, self.session.run, found.batch, found.segment)
        self._segment, self._total, self.inherited = found.segment, found.total, found.total

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def wake(self) -> None:
        self._has_work.notify()

    def join(self) -> None:
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join()

    def enqueue(self, future: CallFuture[Any], item: Item) -> None:
        self._unsent[future] = item
        self._has_work.notify()

    def follow(self, future: CallFuture[Any], index: int) -> None:
        """Give a future the outcome of an item that is there already."""
        future.index, self._sent[index] = index, future

    def cancel(self, futures: Iterable[CallFuture[Any]]) -> None:
        """Returns once each has been cancelled, has started or has ended."""
        if self.session.is_inherited:
            return
        with self.session.lock:
            asked = list(futures)
            sent = {each.index: each for each in asked if each.index is not None}
            unsent = [each for each in asked if each.index is None and each.claim()]
            for each in unsent:
                self._unsent.pop(each, None)
            poll = Poll(self.task, self._segment)
        for each in unsent:
            self.session.release(each)
            each.mark_cancelled()
        # This thread reads the answers itself, since the receiver may be the one that is in a callback here.
        while sent := {i: each for i, each in sent.items() if i in self._sent and not each.running()}:
            poll.cancel = list(sent)
            if self.session.broken or not self.session.guard(lambda: self._poll(poll, sent)):
                break
        for each in asked:
            each.wait_if_claimed()

    def _request(self, route: str, message: Add | Poll) -> Progress:
        run, body = self.session.run, open_items.encode(message)
        try:
            answer = late_requests.retry_while_unreachable(
                run, lambda: run.backend.post(run.snapshot, route, body, self.session.token)
            )
        except Unreachable:
            if run.status().phase.terminal:
                return Progress(ended=True)
            raise
        return _decode_progress(answer)

    def _add(self, message: Add) -> Progress:
        while not ((found := self._request(open_items.ADD_ROUTE, message)).recorded or found.ended):
            if self.session.is_over:
                break
        return found

    def _send(self) -> None:
        while message := self._next_batch():
            self.session.upload()
            self._add(message)
            if self._failure:
                self._fail_sent()

    def _next_batch(self) -> Add | None:
        with self._has_work:
            self._has_work.wait_for(lambda: self._unsent or self.session.is_over, _HEARTBEAT_SECONDS)
            if self.session.is_over:
                return None
            message, size = Add(self.task, self._total, []), 0
            for future in list(islice(self._unsent, _BATCH_ITEMS)):
                message.items.append(item := self._unsent.pop(future))
                self.follow(future, self._total)
                self._total += 1
                if (size := size + len(item.value) + _ITEM_OVERHEAD) > _BATCH_BYTES:
                    break
            return message

    def _receive(self) -> None:
        poll = Poll(self.task, self._segment)
        while not self.session.is_over and self._poll(poll, None):
            self._segment = poll.segment
        if not self.session.is_over:
            self._read_the_rest()

    def _poll(self, poll: Poll, only: dict[int, CallFuture[Any]] | None) -> bool:
        """Deliver what has happened since `poll`, and move that on. False if the task has ended."""
        found = self._request(open_items.POLL_ROUTE, poll)
        if found.segment:
            self._deliver(found.segment, poll.segment, found.segments, only)
        for index in found.running:
            if future := self._sent.get(index):
                future.mark_running()
        poll.segment, poll.running = found.segment or poll.segment, found.running or poll.running
        return not found.ended

    def _deliver(
        self,
        newest: str | None,
        known: str | None,
        given: dict[str, msgspec.Raw],
        only: dict[int, CallFuture[Any]] | None = None,
    ) -> None:
        for segment in reversed(list(history.segments(self.session.run, newest, known, given))):
            if self.history and self.inherited:
                with self.session.lock:  # this program may yet make these calls
                    earlier = ((i, each) for i, each in segment.records.items() if i < self.inherited)
                    self.history.add_outcomes(len(self.session.earlier), earlier)
            for index, outcome in segment.records.items():
                if outcome.phase in open_items.ENDED and (only is None or index in only):
                    self._settle(index, outcome)

    def _settle(self, index: int, outcome: Outcome) -> None:
        if outcome.error and is_from_initializer(outcome):
            text = str(outcome.error.get("traceback") or outcome.error["message"])
            logging.getLogger("concurrent.futures").critical("Exception in initializer:\n%s", text)
            raise TowlineError(text)
        if (future := self._sent.get(index)) is None:
            return
        is_ours = future.claim()
        self._sent.pop(index, None)
        if is_ours:
            self.session.release(future)
            future.settle(outcome, self.session.run)

    def _read_the_rest(self) -> None:
        run = self.session.run
        status = run.task(self.task).status
        if status.items:
            self._deliver(status.items.segment, self._segment, {})
        if status.phase == "Failed":  # as for resources that no worker has; other options may still work
            self._failure = RunFailed(
                f"task {self.task!r} of {run.name} failed: {status.message}", status.error
            )
            self._fail_sent()
        elif not self.session.is_over:
            is_cancelled = status.phase == "Cancelled" and not run.snapshot.status.message
            reason = "it was cancelled" if is_cancelled else status.message or run.snapshot.status.message
            raise TowlineError(f"{run.name} takes no more calls: {reason or 'it was closed'}")

    def _fail_sent(self) -> None:
        with self.session.lock:
            futures, self._sent = self._sent, {}
        for future in futures.values():
            if future.claim():
                self.session.release(future)
                future.set_exception(self._failure)

    def drop_all(self) -> None:
        self._unsent.clear()
        self._sent.clear()
        self._has_work.notify()
