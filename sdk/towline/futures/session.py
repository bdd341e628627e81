"""Tracks an executor's unfinished calls and its uploads, and shuts its run down."""

import logging
import os
import shutil
import sys
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pickle import PicklingError
from typing import Any

from towline.client import late_requests
from towline.data import encoded, values
from towline.errors import InvalidWorkflow, TowlineError
from towline.futures import runs, tasks
from towline.futures.arguments import ArgumentEncoder, Arguments
from towline.futures.code import Functions, as_function
from towline.futures.future import CallFuture, cancel_all, is_from_initializer
from towline.futures.stream import Stream
from towline.manifest.submission import Json, Submission
from towline.protocol import limits
from towline.protocol.open_items import Item

# `submit` waits while this much is outstanding.
MOST_CALLS = 20_000
MOST_BYTES = 32 * limits.MIB
_MOST_UPLOADS = 64  # with more than these waiting on disk, `submit` uploads them itself
_REMEMBERED_UPLOADS = 10_000

_live: set["Session"] = set()


@dataclass(slots=True)
class _Call:
    future: CallFuture[Any]
    code: str
    version: str
    arguments: Arguments
    missing: int  # inputs that have not ended


class Session:
    def __init__(
        self,
        attach: Callable[[], runs.AttachedRun],
        name: str | None,
        initializer: Callable[..., Any] | None,
        initargs: tuple[Any, ...],
    ) -> None:
        self.name, self._pid = name, os.getpid()
        self.lock = threading.RLock()
        self.broken: str | None = None
        self.is_over = False  # the streams are to stop
        self._is_shut_down = self._is_waited_for = False
        self._changed = threading.Condition(self.lock)
        self._encoding = threading.RLock()  # for the submission and the encoders; taken before `lock`
        self._uploading = threading.Lock()
        self._own = threading.local()
        self._outstanding: dict[CallFuture[Any], int] = {}  # each with its bytes
        self._bytes = 0
        self._streams: dict[str, Stream] = {}
        self._uploaded: dict[str, None] = {}
        self._is_closed = threading.Event()
        # A `TemporaryDirectory` would be removed by any forked child that exits.
        directory = Path(tempfile.mkdtemp(prefix="towline-"))
        self._remove_directory = weakref.finalize(self, _remove, directory, self._pid)
        self._submission = Submission({"spec": {}}, given_directory=directory)
        self._functions = Functions(self._submission, initializer, initargs)
        self.sources = self._functions.sources
        self._arguments = ArgumentEncoder(self._submission)
        attached = attach()
        self.run, self.token = attached.run, attached.token
        self.earlier, self._is_new = attached.earlier, attached.is_new
        _live.add(self)

    @property
    def is_inherited(self) -> bool:
        """In a forked child, which has none of the threads, and must leave the run to its parent."""
        return os.getpid() != self._pid

    def stream_for(self, options: Json) -> Stream:
        self._check_open()  # before the lock too, which a forked child may never get
        with self._encoding:
            self._check_open()
            task, definition, code = tasks.define(options, self._submission)
            if task not in self._streams:
                self._functions.want(code)
                self._open(Stream(self, task, is_cached=bool(definition.get("cache"))), definition)
            return self._streams[task]

    def _open(self, stream: Stream, definition: Json) -> None:
        late_requests.retry_until_authorized(self.upload)
        if self._is_new or not self.run.backend.has_node(self.run.snapshot, stream.task):
            self.run.backend.add_node(self.run.snapshot, stream.task, {"definition": definition})
        if stream.history:
            for number, run in enumerate(self.earlier):
                for items in (each.status.items for each in run.tasks() if each.name == stream.task):
                    if items:
                        stream.history.read(number, run, items.batch, items.segment)
            if not self._is_new:
                stream.attach(len(self.earlier))
        with self.lock:
            self._streams[stream.task] = stream
        stream.start()

    def _check_open(self) -> None:
        if self.is_inherited:
            raise RuntimeError(
                "an executor works only in the process that made it; make another after a fork"
            )
        if self.broken:
            raise BrokenProcessPool(self.broken)
        if self._is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def submit(
        self, stream: Stream, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> CallFuture[Any]:
        self._wait_for_room()
        future: CallFuture[Any] = CallFuture(stream)
        try:
            call = self._encode(future, fn, args, kwargs)
        except (values.BadValue, InvalidWorkflow) as error:
            future.claim()
            future.set_exception(_pickling_error(error))
            return future
        if self._admit(call):
            for each in call.arguments.inputs:
                each.add_done_callback(partial(self._input_ended, [call]))
        if len(self._submission.uploads) > _MOST_UPLOADS:
            self.guard(self.upload)
        return future

    def _wait_for_room(self) -> None:
        self._check_open()
        if len(self._outstanding) < MOST_CALLS and self._bytes < MOST_BYTES:
            return
        if not getattr(self._own, "depth", 0):  # a callback would wait for its own thread
            with self._changed:
                while not (self._has_room() or self._is_shut_down):
                    self._is_waited_for = True
                    self._changed.wait()
        self._check_open()

    def _has_room(self) -> bool:
        """Room for many, so that `submit` is not woken for each outcome."""
        return len(self._outstanding) <= 0.9 * MOST_CALLS and self._bytes <= 0.9 * MOST_BYTES

    def _encode(
        self, future: CallFuture[Any], fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> _Call:
        stream, (function, args) = future.stream, as_function(fn, args)
        with self._encoding:
            arguments = self._arguments.encode(args, kwargs)
            sent = self._functions.find(function, arguments.code, is_idle=not self._outstanding)
            version = self._functions.version(sent) if stream.history or stream.is_cached else ""
            call = _Call(future, sent.code, version, arguments, len(arguments.inputs))
        if any(each.stream.session is not self for each in arguments.inputs):
            raise ValueError("a future of another executor cannot be an argument; pass its result")
        return call

    def _admit(self, call: _Call) -> bool:
        """Count a call as outstanding, or give it an earlier outcome. True if it waits for its inputs."""
        future, stream, (text, _, inputs) = call.future, call.future.stream, call.arguments
        with self.lock:
            self._check_open()
            found = None
            if stream.history:
                future.key = stream.history.key_for(_digest(call.version, text, *(i.key for i in inputs)))
                found = stream.history.find(future.key)
            if not (
                found and found[2] and found[2].phase != "Cancelled" and not is_from_initializer(found[2])
            ):
                self._outstanding[future] = size = len(call.code) + len(text)
                self._bytes += size
                if found and found[0] == len(self.earlier) and found[2] is None:
                    stream.follow(future, found[1])
                elif inputs:
                    return True
                else:
                    self._enqueue(call, "[]")
                return False
        future.claim()
        future.settle(found[2], [*self.earlier, self.run][found[0]])
        return False

    def _enqueue(self, call: _Call, inputs: str) -> None:
        future, text = call.future, call.arguments.text
        identity = _digest(call.version, text, inputs) if future.stream.is_cached else ""
        future.stream.enqueue(future, Item(f"[{call.code},{text},{inputs}]", future.key, identity))

    def _input_ended(self, holder: list[_Call], ended: Future[Any]) -> None:
        """A future keeps its callbacks, so the call is taken out of `holder`, or it would be kept too."""
        call = holder.pop()
        if ended.cancelled() or ended.exception() is not None:
            error = CancelledError("an argument was cancelled") if ended.cancelled() else ended.exception()
            self._fail_dependent(call.future, error)
            return
        with self.lock:
            call.missing -= 1
            if call.missing or call.future not in self._outstanding:
                return
        self.guard(partial(self._send_with_inputs, call))

    def _send_with_inputs(self, call: _Call) -> None:
        for each in call.arguments.inputs:
            if each.source is not self.run:
                self._copy_objects(each)
        with self._encoding:
            inputs = self._arguments.join([each.encoded_result for each in call.arguments.inputs])
        with self.lock:
            if not call.future.is_claimed:
                self._enqueue(call, inputs)

    def _copy_objects(self, future: CallFuture[Any]) -> None:
        """Each run has its own objects, so a result that an ended run recorded must be copied."""
        with future.source.fetching() as fetch:
            wanted = encoded.stored_objects(future.encoded_result).keys() - self._uploaded.keys()
            with self._uploading:
                self._put({digest: fetch(digest) for digest in wanted})

    def _fail_dependent(self, future: CallFuture[Any], error: BaseException | None) -> None:
        """Fail a chain of calls one after another, since nested callbacks would exhaust the stack."""
        queue: deque[tuple[CallFuture[Any], BaseException | None]] = vars(self._own).setdefault(
            "failing", deque()
        )
        queue.append((future, error))
        if len(queue) > 1:
            return
        while queue:
            future, error = queue[0]
            try:
                if future.claim():
                    self.release(future)
                    future.mark_cancelled() if isinstance(error, CancelledError) else future.set_exception(
                        error
                    )
            finally:
                queue.popleft()

    def release(self, future: CallFuture[Any]) -> None:
        with self.lock:
            self._bytes -= self._outstanding.pop(future, 0)
            if not self._outstanding or (self._is_waited_for and self._has_room()):
                self._is_waited_for = False
                self._changed.notify_all()

    def upload(self) -> None:
        """Store all the objects that calls have named so far."""
        with self._uploading:  # first, so that this returns only once another thread's uploads are done
            uploads = self._submission.uploads.copy()
            self._put({digest: path for digest, path in uploads.items() if digest not in self._uploaded})
        if uploads:
            with self._encoding:  # a call that shares an object may be writing its file again
                for digest in uploads:
                    if path := self._submission.uploads.pop(digest, None):
                        self._discard(path)

    def _discard(self, path: Path) -> None:
        if path.parent == self._submission.directory:  # any other is the user's own file
            path.unlink(missing_ok=True)

    def _put(self, uploads: dict[str, Path]) -> None:
        run = self.run
        if uploads:
            late_requests.retry_while_unreachable(
                run, lambda: run.backend.upload(run.snapshot, uploads, self.token)
            )
        self._uploaded |= dict.fromkeys(uploads)
        while len(self._uploaded) > _REMEMBERED_UPLOADS:
            del self._uploaded[next(iter(self._uploaded))]

    def guard(self, work: Callable[[], Any]) -> Any:
        """Do work that talks to the operator. If it fails, so does every outstanding call."""
        self._own.depth = getattr(self._own, "depth", 0) + 1
        try:
            return work()
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
                raise
            self._break(error)
        finally:
            self._own.depth -= 1
        return None

    def _break(self, error: BaseException) -> None:
        is_replaced = late_requests.is_wrong_token(error)
        with self.lock:
            if self.is_over:
                return
            self.broken = f"another program has attached to {self.run.name}" if is_replaced else str(error)
            self.is_over, futures = True, list(self._outstanding)
            for stream in self._streams.values():
                stream.drop_all()
        for future in futures:
            if future.claim():
                self.release(future)
                future.set_exception(broken := BrokenProcessPool(self.broken))
                broken.__cause__ = error
        self.shutdown(wait=False)

    def shutdown(self, *, wait: bool, cancel_futures: bool = False, spared: int = 0) -> None:
        """The oldest `spared` outstanding calls are not cancelled."""
        if self.is_inherited:
            return
        with self.lock:
            futures = list(self._outstanding) if cancel_futures else []
            if not self._is_shut_down:
                self._is_shut_down = True
                self._changed.notify_all()
                threading.Thread(target=self._close, name="towline-shutdown", daemon=False).start()
        cancel_all(futures[spared:])
        if wait and not getattr(self._own, "depth", 0):
            try:
                self._is_closed.wait()
            except KeyboardInterrupt:
                self.interrupt()
                raise

    def interrupt(self) -> None:
        """After Ctrl-C, which reaches no worker: wait for no call. Only a named run goes on."""
        if not self.is_inherited:
            self._break(TowlineError("the program was interrupted"))

    def finish_at_exit(self) -> None:
        """Close in this thread, since some versions of Python start no other while they exit."""
        with self.lock:
            is_ours, self._is_shut_down = not self._is_shut_down, True
        if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            self.interrupt()
        if is_ours:
            self._close()

    def _close(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._outstanding)
        with self._encoding, self.lock:
            self.is_over, streams = True, list(self._streams.values())
            for stream in streams:
                stream.wake()
            has_leftovers = any(
                each.history and each.history.count_outcomes(len(self.earlier)) < each.inherited
                for each in streams
            )
        try:
            self._end_run(has_leftovers)
            for stream in streams if not (self.broken or has_leftovers) else ():
                stream.join()  # its last callbacks may still run
        except TowlineError as error:
            logging.getLogger("towline").warning("%s could not be closed: %s", self.run.name, error)
        finally:
            self._remove_directory()
            _live.discard(self)
            self._is_closed.set()

    def _end_run(self, has_leftovers: bool) -> None:
        """A broken executor leaves a named run as it is, for the next program."""
        if not self.broken:
            self.run.close()
            if not has_leftovers:  # calls of an earlier program, which this one did not make
                self.run.wait()
        elif not self.name:
            with suppress(TowlineError):
                self.run.cancel()
            self.run.backend.release(self.run.snapshot)


def _remove(directory: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(directory, ignore_errors=True)


def _digest(*parts: str) -> str:
    return encoded.digest_of(encoded.canonical("\n".join(parts)).encode())[:32]


def _pickling_error(error: Exception) -> BaseException:
    """As `ProcessPoolExecutor` does, give the future what pickling raised."""
    if isinstance(error, values.BadValue) and error.__cause__:
        return error.__cause__
    return PicklingError(str(error))


def _finish_at_exit() -> None:
    for session in list(_live):
        session.finish_at_exit()


# As the standard executors do: `atexit` would run too late, after the local engine's pipe is closed.
threading._register_atexit(_finish_at_exit)  # type: ignore[attr-defined]
os.register_at_fork(after_in_child=_live.clear)
