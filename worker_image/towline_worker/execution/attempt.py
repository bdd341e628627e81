"""One assignment, from its start to its outcome."""

import asyncio
import json
import time
from collections.abc import Callable
from pathlib import Path

from towline.data import archives, encoded
from towline.protocol import wire
from towline_worker.execution import webhooks
from towline_worker.execution.activity import Activity, ActivityFailed, Components
from towline_worker.execution.readiness import Probe, claim_port
from towline_worker.execution.secrets import MissingSecret, read_secrets
from towline_worker.execution.url_files import UrlFiles, constant_urls
from towline_worker.processes import environments
from towline_worker.processes.owners import Owner
from towline_worker.processes.usage import UsageSampler
from towline_worker.runner.directories import remove_directory
from towline_worker.runner.protocol import Done, Order
from towline_worker.storage.logs import Output
from towline_worker.storage.store import TransferRejected, transfer_concurrently

_EXECUTOR_GRACES = 2  # grace periods for an executor's `cancel` and `teardown` before SIGTERM
_CLEAN_UP_GRACES = 12  # grace periods for those methods when a new process must run them


class Attempt(Activity):
    """One run of a task or an item on this worker, including its timeout, cancellation and uploads."""

    def __init__(self, components: Components, owner: Owner, task: wire.DefineTask, assign: wire.Assign):
        super().__init__(components, owner)
        self.task = task
        self.assign = assign
        self.started = 0.0
        self.address: str | None = None  # set while this is a service that is ready
        self._keeps_workdir = task.keep_workdir and not assign.teardown
        self._extras: Order = {}  # fields that are added to each order for this attempt
        self._probing: asyncio.Task[None] | None = None
        self._not_ready: ActivityFailed | None = None
        self._output: Output | None = None
        self._reply: asyncio.Future[Done | None] | None = None
        self._deadline: asyncio.Timeout | None = None
        self._cancelled = False
        self._stall_reason: str | None = None
        self._url_files: UrlFiles | None = None
        self._reused: wire.Reusable | None = None
        self._sampler: UsageSampler | None = None
        self._knows_environment = True
        if environments.affects_process(task):
            self._resolve_environment()

    def _resolve_environment(self) -> None:
        found = environments.resolve(self.task, self.assign, self.owner.parameters, self.secrets)
        self.environment, self._knows_environment = found or environments.NONE, found is not None

    def can_share_a_batch(self, other: "Attempt") -> bool:
        return other.owner is self.owner and other.environment == self.environment and other._suits_a_batch

    @property
    def _suits_a_batch(self) -> bool:
        task = self.task
        if not self.assign.brief or task.fresh_process or task.keep_workdir or task.gpus or task.service:
            return False
        return self._knows_environment and not (
            task.env and any("$secret" in text for text in task.env.values())
        )

    def take_over(self, batch: Activity, reply: asyncio.Future[Done | None], started: float) -> None:
        """Continue a task that started in a batch as an ordinary attempt, in the batch's process."""
        assert batch.process
        self.process, batch.process = batch.process, None
        self.process.client, self.process.task = self, self.task
        self._reply, self.started = reply, started
        self._oom_kills, self.shared = batch._oom_kills, batch.shared

    def cancel(self) -> None:
        self._cancelled = True
        self._interrupt()

    def _interrupt(self) -> None:
        if self._deadline and not self._deadline.expired():
            self._deadline.reschedule(0)

    def write(self, output: bytes) -> None:
        self._output = self._output or self.components.logs.open(
            self.task.name, self.assign, self.owner.trace, self.started
        )
        self._output.write(output)

    def stalled(self, reason: str | None) -> None:
        if reason != self._stall_reason:
            self._stall_reason = reason
            self.components.link.send(wire.Stalled(self.assign.id, reason))

    def report_stall_again(self) -> None:
        if self._stall_reason:
            self.components.link.send(wire.Stalled(self.assign.id, self._stall_reason))

    async def run(self, free_slot: Callable[["Attempt"], None]) -> wire.Outcome:
        """Run the task and store its results.

        `free_slot` is called early if uploads remain after the task has ended.
        """
        outcome = wire.Outcome(self.started, self.started)
        done: Done = {}
        try:
            done = await self._execute()
        except ActivityFailed as failed:
            outcome.failure = self._with_last_lines(failed.failure)
            outcome.shared = self.shared and failed.failure.reason == "OutOfMemory"
        if self._mappable and (damaged := await self.components.cache.find_damaged(self._mappable)):
            # The task may have read other bytes through its map, or been killed by SIGBUS.
            outcome.failure = wire.Failure(
                "BadInput", f"the object {damaged} was damaged while it was in use"
            )
            done = {}
        outcome.ended = max(time.time(), self.started)
        self._note_stages(outcome)
        self._note_usage(outcome)
        self.unpin()
        objects = done.get("objects") if outcome.failure is None else self._objects_of(outcome.failure)
        publishes = self._url_files if self.task.publish and not outcome.failure else None
        if stores := objects or publishes or self._output or (outcome.failure and self._keeps_workdir):
            free_slot(self)
        try:
            if objects:
                await self._upload(objects, "results")
            if publishes:
                await self._publish(publishes, done["files"])
            if self._url_files and not outcome.failure:
                outcome.versions = self._url_files.versions
                outcome.reused_from = self._reused.source if self._reused else None
            outcome.result, outcome.parts = done.get("result"), done.get("parts", {})
            outcome.child, outcome.files = done.get("child"), done.get("files", {})
            outcome.ignored_index = done.get("ignored_index", False)
        except ActivityFailed as failed:
            if outcome.failure:  # keep the task's own failure, without the exception that was not stored
                outcome.failure.exception = None
            else:
                outcome.failure = failed.failure
        if self._keeps_workdir:
            if outcome.failure and not self._cancelled:
                outcome.failure.workdir = await self._save_workdir()
            self._remove("work")
        if self._output:
            await self.components.logs.close(self._output, self.stalled)
        if stores and (seconds := time.time() - outcome.ended) > 0:
            outcome.store_seconds += seconds
            outcome.ended += seconds
        return outcome

    def _objects_of(self, failure: wire.Failure) -> list[str] | None:
        """The digests to upload for a failure: a large exception is stored like a large result."""
        if failure.exception and (objects := (self._replied() or {}).get("objects")):
            return objects
        if failure.exception and encoded.stored_objects(failure.exception):
            failure.exception = None  # a setup step raised it, and its objects are gone with its process
        self._remove("results")
        return None

    def _note_stages(self, outcome: wire.Outcome) -> None:
        """Fill in the duration of each stage. If the process died, all the time counts as running."""
        done = self._replied()
        if done is None and self._reply:
            return
        done = done or {}
        called = done.get("called", outcome.ended if outcome.failure else self.started)
        outcome.fetch_seconds = max(0.0, min(called, outcome.ended) - self.started)
        if stages := done.get("stages"):
            outcome.setup_seconds = stages.get("setup", 0.0)
            outcome.teardown_seconds = stages.get("teardown", 0.0)
            outcome.store_seconds = stages.get("store", 0.0)

    def _note_usage(self, outcome: wire.Outcome) -> None:
        measured, sampler = (self._replied() or {}).get("usage"), self._sampler
        if sampler and (measured or sampler.peak_bytes):
            cpu, memory = measured or (0.0, 0)
            outcome.cpu_seconds = max(cpu, sampler.cpu_seconds)
            outcome.peak_memory = max(memory, sampler.peak_bytes)

    async def _execute(self) -> Done:
        """Run the task. However this ends, its process has been released or killed."""
        done: Done | None = None
        reusable = stopped = False
        try:
            try:
                async with self._until_stopped(self.task.timeout):
                    if webhook := self.task.webhook:
                        await self.components.link.flushed()
                        await webhooks.post(self.components, self.task, webhook)
                        return {"result": encoded.NULL}
                    if not self._reply:
                        await self._prepare()
                        if reused := self._reused:
                            return {"result": reused.result, "parts": reused.parts, "files": reused.files}
                        self._reply = await self._begin()
                    assert self.process
                    self._sampler = UsageSampler(self.process.pid)
                    if service := self._service:
                        self._probing = asyncio.create_task(self._announce_when_ready(service))
                    done = await asyncio.shield(self._reply)
            except TimeoutError:
                stopped = True
                self._stop_probing()
                raise await self._stop() from None
            finally:
                self._deadline = None
                self._stop_probing()
            assert self.process
            reusable = not (done is None or done.get("must_exit") or self.task.fresh_process)
            done = self.check(self.process, done)
            if self._service:
                raise ActivityFailed(
                    "Crashed", "the service ended by itself; it must keep running until it is stopped"
                )
            return done
        finally:
            if self._sampler:
                self._sampler.stop()
            self.release_process(reusable=reusable)
            if self._reply and not self._replied():
                await self._clean_up(cancel=stopped)
            if not (reusable or self._keeps_workdir):
                self._remove("work")

    def _replied(self) -> Done | None:
        return self._reply.result() if self._reply and self._reply.done() else None

    def _until_stopped(self, seconds: float | None) -> asyncio.Timeout:
        """A timeout that `cancel` can also trigger, so that both raise `TimeoutError`."""
        self._deadline = asyncio.timeout(0 if self._cancelled else seconds)
        return self._deadline

    async def _prepare(self) -> None:
        """Wait for setup, and gather what the task's process is to be given."""
        if len(self.devices) < self.task.gpus and not self.assign.teardown:
            has = len(self.components.settings.devices)
            raise ActivityFailed(
                "BadInput", f"the task needs {self.task.gpus} GPUs, and this worker has {has}"
            )
        # Send `Started` first: if the task crashes the pod, the operator must know which task it was.
        await self.components.link.flushed()
        for owner in (self.components.pool, self.owner):
            if owner and owner.setup and not owner.setup.done():
                await asyncio.wait([owner.setup])
        if self.task.env or self.task.service or self._keeps_workdir:
            await self._gather_extras()
        if not self._knows_environment:
            self.environment = await self._resolve({"resolve_env": True})
        if (self.task.urls or self.task.publish) and not self.assign.teardown:
            given = constant_urls(self.task) or json.loads(await self._resolve({"resolve_urls": True}))
            self._url_files = UrlFiles(self.components, self.task, self.assign, given, self._pins)
            self._reused = await self._url_files.find_reusable()
            if not self._reused:
                self._extras["fetched"] = await self._url_files.fetch()
                self._extras["uploaded"] = self._url_files.uploaded

    async def _begin(self) -> asyncio.Future[Done | None]:
        """Acquire a process and send it the task. Returns the future reply."""
        process = self.acquire_process(fresh=self.task.fresh_process)
        order = await self._order(self)
        if self._cancelled:
            raise TimeoutError
        return process.ask(order)

    async def _resolve(self, request: Order) -> str:
        """Have a runner resolve references to pickled or stored values, which the agent never loads."""
        process = self.acquire_process()
        order = await self._order(self) | request
        order["keep"] = True  # the task's own process uses the directory next
        result = self.check(process, await asyncio.shield(process.ask(order)))["result"]
        self.release_process(reusable=True)
        return result

    async def _gather_extras(self) -> None:
        if self._keeps_workdir:
            self._extras["keep"] = True
        try:
            if secrets := read_secrets(self.task.env, self.components.settings):
                self._extras["secrets"] = self.secrets = secrets
                if not self._knows_environment:
                    self._resolve_environment()
        except MissingSecret as error:
            raise ActivityFailed("BadInput", str(error)) from None
        if service := self._service:
            self._extras["port"] = await claim_port(self.components, self.owner, self.task.node, service)

    async def _order(self, activity: Activity) -> Order:
        """Set up the process that `activity` holds, and build this attempt's complete order for it."""
        process = activity.process
        assert process
        await activity.set_up(process, self.components.pool, self.owner)
        order = await activity.begin_order(process, self.owner)
        order.update(self._extras)
        order.update(self.own_order(process.task))
        process.task, process.served = self.task, self.owner
        return order

    def own_order(self, known: wire.DefineTask | None) -> Order:
        """The part of an order that is specific to this attempt.

        `known` is the task definition that the process already has.
        """
        order: Order = {
            "assign": self.assign,
            "directory": self._path("work"),
            "outbox": self._path("results"),
        }
        if known is not self.task:
            order["task"] = self.task
        return order

    @property
    def _service(self) -> wire.Service | None:
        return None if self.assign.teardown else self.task.service

    async def _announce_when_ready(self, service: wire.Service) -> None:
        probe = Probe(self.components, self.owner, service, self._extras["port"], self._order)
        try:
            await probe.wait_until_ready()
        except ActivityFailed as failed:
            self._not_ready = failed
            self._interrupt()
        else:
            self.address = probe.address
            self.components.link.send(wire.Ready(self.assign.id, probe.address))

    def _stop_probing(self) -> None:
        self.address = None
        if self._probing:
            self._probing.cancel()

    async def _stop(self) -> ActivityFailed:
        """Stop the process after a cancellation, a failed probe or a timeout, and return that failure."""
        if self._cancelled:
            failed = ActivityFailed("Cancelled", "it was cancelled")
        elif self._not_ready:
            failed = self._not_ready
        else:
            failed = ActivityFailed(
                "Timeout", f"it ran for longer than its timeout of {self.task.timeout:g}s"
            )
        if self.process:
            grace = self.components.settings.grace
            await self.process.stop(_EXECUTOR_GRACES * grace if self._has_executor else 0, grace)
        if self.task.invocation.call and (done := self._replied()) and "failure" in done:
            failed.failure.traceback = done["failure"]["traceback"]  # it shows where the task was
            failed.failure.item = done["failure"].get("item")
        return failed

    @property
    def _has_executor(self) -> bool:
        return self.task.executor not in (None, "default")

    async def _clean_up(self, *, cancel: bool) -> None:
        """Run the executor's teardown in a new process, because the task's process died before it could."""
        if not self._has_executor or self.assign.teardown:
            return
        try:
            async with asyncio.timeout(_CLEAN_UP_GRACES * max(self.components.settings.grace, 1)):
                process = self.acquire_process(fresh=True)
                order = await self._order(self)
                order["clean_up"] = "cancel" if cancel else "teardown"
                self.check(process, await process.ask(order))
        except (ActivityFailed, TimeoutError) as error:
            why = error.failure.message if isinstance(error, ActivityFailed) else "it took too long"
            self.write(f"\n[towline: the executor's teardown failed: {why}]\n".encode())
        finally:
            self.release_process(reusable=False)

    async def _save_workdir(self) -> str | None:
        """Upload the working directory of a failed attempt.

        An error here is only logged, so that it does not hide the attempt's failure.
        """
        work = Path(self._path("work"))
        if work.is_symlink() or not work.is_dir():
            return None
        try:
            packed = await asyncio.to_thread(archives.pack, work, Path(self._path("kept")), lenient=True)
            await self._upload([packed.digest], "kept")
        except (archives.BadArchive, OSError, ActivityFailed) as error:
            self._remove("kept")
            why = error.failure.message if isinstance(error, ActivityFailed) else error
            self.write(f"\n[towline: the working directory was not saved: {why}]\n".encode(errors="replace"))
            return None
        return encoded.dumps(archives.marker(packed, work))

    async def _upload(self, digests: list[str], kind: str) -> None:
        cache = self.components.cache
        try:
            async with self._until_stopped(None):
                for digest in digests:
                    await cache.adopt(digest, Path(self._path(kind), digest), self._pins)
                await transfer_concurrently(
                    lambda each: cache.upload(self.owner.id, each, self.stalled), digests
                )
        except TimeoutError:
            raise ActivityFailed("Cancelled", "it was cancelled while its result was being stored") from None
        except (TransferRejected, OSError) as error:
            raise ActivityFailed("BadResult", f"the result cannot be stored: {error}") from None
        finally:
            self._deadline = None
            self.unpin()
            self._remove(kind)

    async def _publish(self, url_files: UrlFiles, files: dict[str, str]) -> None:
        try:
            async with self._until_stopped(None):
                await url_files.publish(files, Path(self._path("published")), self.stalled)
        except TimeoutError:
            raise ActivityFailed("Cancelled", "it was cancelled while its outputs were published") from None
        finally:
            self._deadline = None
            self.unpin()
            self._remove("published")

    def _with_last_lines(self, failure: wire.Failure) -> wire.Failure:
        if failure.traceback is None and self._output and failure.reason != "Cancelled":
            failure.traceback = self._output.last_lines()
        return failure

    def _path(self, kind: str) -> str:
        return f"{self.components.directory}/{kind}/{self.assign.id}"

    def _remove(self, kind: str) -> None:
        asyncio.get_running_loop().run_in_executor(None, remove_directory, self._path(kind))
