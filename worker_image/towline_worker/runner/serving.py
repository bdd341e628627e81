"""The runner's main loop, which executes the agent's orders one at a time."""

import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from towline.context import TaskMetadata
from towline.data import archives, encoded, spool, values
from towline.executors import Command, CommandFailed, Executor, TaskCancelled
from towline.executors.base import interrupt
from towline.protocol import limits, names
from towline_worker.runner import failures, files, metadata, results
from towline_worker.runner.arguments import Resolver, Templates
from towline_worker.runner.batch_socket import BatchClient
from towline_worker.runner.calls import CallLoader
from towline_worker.runner.channel import Channel, Objects
from towline_worker.runner.code import CodeLoader, Function
from towline_worker.runner.directories import WorkingDirectories
from towline_worker.runner.imports import AfterImport
from towline_worker.runner.index_watch import IndexWatch
from towline_worker.runner.leftovers import has_children, has_left_processes
from towline_worker.runner.process_state import ProcessState
from towline_worker.runner.protocol import DEVICES_VARIABLE, Done, Order, OwnerInfo, WireDict
from towline_worker.runner.redaction import Redactor
from towline_worker.runner.tracing import TaskTracing
from towline_worker.runner.usage import UsageMeter

_DEFAULT_EXECUTOR = Executor()
_OPENED_BYTES = 32 * limits.MIB
_SHORTEST_REPORTED_SECONDS = 0.0005
_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)  # the second is how a shell reports the first


class Server:
    _owner: OwnerInfo
    _loader: CodeLoader
    _task: WireDict
    _templates: Templates | None

    def __init__(self, channel: Channel, batch_socket: BatchClient | None) -> None:
        self._channel, self._batch_socket = channel, batch_socket
        self._fetch, self._fetch_arguments = Objects(channel), Objects(channel, maps=True)
        self._process_state = ProcessState()
        self._directories = WorkingDirectories()
        self._calls = CallLoader(self._fetch, self._process_state, self._note_initialized)
        self._loaders: dict[str, CodeLoader] = {}
        self._bundle: str | None = None
        self._redactor = Redactor()
        imports = AfterImport()
        imports.add("multiprocessing.reduction", _serve_pools)
        imports.add("logging", _show_info_records)
        self._tracing = TaskTracing(self._redactor, imports)
        self._usage = UsageMeter()
        self._devices: str | None = None
        self._reason = ""  # the failure reason to report if the current stage raises
        self._interruptible = False
        self._children_belong = False  # whether setup steps or an executor own the child processes

    def serve(self) -> None:
        signal.signal(signal.SIGTERM, self._on_sigterm)
        os.register_at_fork(after_in_child=self._restore_sigterm)
        while order := self._channel.next_order():
            order, done = self._run_batch(order["batch"]) if "batch" in order else (order, self._run(order))
            self._channel.finish(done)
            self._reset(order)  # while the agent reports the outcome

    def _run(self, order: Order) -> Done:
        self._usage.begin()
        done: Done = {} if "ping" in order else self._execute(order)
        self._process_state.flush()
        if self._channel.forked:  # the task forked, and the copy has returned as well
            os._exit(1 if "failure" in done else 0)
        if "assign" in order and self._is_contaminated():
            done["must_exit"] = True
        if usage := self._usage.end(has_failed="failure" in done):
            done["usage"] = usage
        return done

    def _run_batch(self, orders: list[Order]) -> tuple[Order, Done]:
        """Run orders while tokens last. Returns the last order that ran, and its reply."""
        assert self._batch_socket
        last: Order = {}
        done: Done = {}
        for order in orders:
            if not self._batch_socket.take_token():
                break
            self._reset(last, order["directory"])
            last, done = order, self._run(order)
            if not self._batch_socket.send_result(done):
                break
        return last, done

    def _reset(self, order: Order, next_directory: str | None = None) -> None:
        self._tracing.leave()
        self._process_state.reset()
        if "assign" in order and "keep" not in order:
            self._directories.leave(order["directory"], next_directory)

    def _on_sigterm(self, *_: object) -> None:
        if self._interruptible:
            self._interruptible = False
            interrupt()
        elif not self._channel.working:  # an order may be on its way, and must not be started
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

    def _restore_sigterm(self) -> None:
        if signal.getsignal(signal.SIGTERM) == self._on_sigterm:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _is_contaminated(self) -> bool:
        """Whether the task closed a standard stream or left processes running, which rules out reuse."""
        return not self._process_state.is_usable() or (not self._children_belong and has_left_processes())

    def _execute(self, order: Order) -> Done:
        done: Done = {}
        try:
            try:
                self._interruptible = True
                self._reason = "SetupFailed" if "steps" in order else "BadInput"
                self._apply_context(order)
                if "steps" in order:
                    self._set_up(order, done)
                else:
                    self._directories.enter(order["directory"])
                    self._attempt(order, done)
            finally:
                self._interruptible = False
        except BaseException as error:
            if self._channel.forked and isinstance(error, SystemExit):
                self._process_state.flush()
                os._exit(error.code if isinstance(error.code, int) else int(error.code is not None))
            self._note_failure(error, order, done)
        return done

    def _note_failure(self, error: BaseException, order: Order, done: Done) -> None:
        done["failure"], done["objects"] = failures.describe(
            self._reason, error, order.get("outbox"), self._bundle, self._redactor
        )
        done["killed"] = isinstance(error, CommandFailed) and error.status in _KILLED
        done["must_exit"] = isinstance(error, TaskCancelled | MemoryError)
        if "called" in done and self._has_item(order) and not isinstance(error, MemoryError):
            with suppress(Exception):  # decoded again, since the task may have changed its copy
                resolver = Resolver(self._owner["parameters"], self._task, order, self._fetch_arguments)
                item = resolver.value({"$item": "value"})
                done["failure"]["item"] = failures.describe_item(item, self._redactor)

    def _has_item(self, order: Order) -> bool:
        is_call = self._task["invocation"].get("call") == names.EXECUTOR_CALL
        return ("item" in order["assign"] or "items" in self._task) and not is_call

    def _apply_context(self, order: Order) -> None:
        if "devices" in order:
            os.environ[DEVICES_VARIABLE] = self._devices = order["devices"]
            self._process_state.save_baseline()
        if "secrets" in order:
            self._redactor.learn(order["secrets"].values())
        if "owner" in order:
            self._owner = order["owner"]
            spool.eager_writeback = self._owner["local_store"]
            if tracing := self._owner["tracing"]:
                os.environ.update(tracing["variables"])
                self._process_state.save_baseline()
                self._tracing.turn_on(self._owner)
            code = self._owner["code"]
            if code["id"] not in self._loaders:
                of_pool = self._owner["dispatch"] is None
                self._loaders[code["id"]] = CodeLoader(code, self._fetch, of_pool=of_pool)
            self._loader, self._bundle = self._loaders[code["id"]], code["directory"]
        if "task" in order:
            self._task, self._templates = order["task"], None
            # Keep decoded inputs between items, since maps may alternate here.
            if "index" not in order["assign"]:
                values.forget_opened(keep_bytes=_OPENED_BYTES)
        if "environment" in order:
            os.environ.update(self._without_devices(json.loads(order["environment"])))
            time.tzset()
            self._process_state.save_baseline()

    def _without_devices(self, env: dict[str, str]) -> dict[str, str]:
        """Drop a task's own CUDA_VISIBLE_DEVICES on a worker with GPUs, where the agent assigns them."""
        if self._devices is not None:
            env.pop(DEVICES_VARIABLE, None)
        return env

    def _set_up(self, order: Order, done: Done) -> None:
        resolver = Resolver(self._owner["parameters"], {}, order, self._fetch)
        self._tracing.enter(
            names.traceparent(uid, "", self._owner["trace"], self._owner["sampled"])
            if (uid := self._owner["dispatch"])
            else None
        )
        os.makedirs(order["directory"], exist_ok=True)
        for step in order["steps"]:
            os.chdir(order["directory"])
            task_metadata = metadata.for_setup(self._owner, order["directory"])
            templates = Templates(step, {})
            function = self._loader.function(templates.call, is_setup=True) if templates.call else None
            _DEFAULT_EXECUTOR.execute(
                *_bind(function, templates, resolver, task_metadata, {}, {}), task_metadata
            )
        self._process_state.save_baseline()
        self._children_belong = done["has_children"] = has_children()

    def _note_initialized(self) -> None:
        self._process_state.save_baseline()
        self._children_belong |= has_children()

    def _attempt(self, order: Order, done: Done) -> None:
        task, assign = self._task, order["assign"]
        templates = self._templates = self._templates or Templates(task["invocation"], task.get("env", {}))
        task_metadata = metadata.for_attempt(self._owner, task, order)
        self._tracing.enter(task_metadata["traceparent"])
        resolver = Resolver(self._owner["parameters"], task, order, self._fetch_arguments)
        env = {name: resolver.text(value, f"env {name}") for name, value in templates.env.items()}
        if "resolve_env" in order:
            done["result"] = json.dumps(env, sort_keys=True)
            return
        if "resolve_urls" in order:
            done["result"] = json.dumps(resolver.urls())
            return
        env = self._without_devices(env)
        if "probe" in order:
            self._reason = "Exception"
            Command(order["probe"], metadata.as_variables(task_metadata) | env, has_result=False)()
            return

        if env and (templates.call or task.get("executor", "default") != "default"):
            os.environ.update(env)  # again, since a setup step may have set the same variables
            if "TZ" in env:
                time.tzset()

        # An executor's call brings its own code, so a failure to load that says nothing of other items.
        self._reason, carried = "Exception", None
        if templates.call == names.EXECUTOR_CALL:
            carried = self._calls.prepare(assign["item"], self._loader)
        self._reason = "CodeError"
        executor = self._executor(task)
        if "clean_up" in order or "teardown" in assign:
            self._reason = "Exception"
            executor.clean_up(task_metadata, cancel=order.get("clean_up") == "cancel")
            done["result"] = encoded.NULL
            return
        function = self._function(templates.call) if templates.call and not carried else None

        self._reason = "BadInput"
        resolver.prefetch_inputs(templates)
        if "files" in task or "files" in assign or "fetched" in order:
            stored = task.get("files", {}) | assign.get("files", {}) | order.get("uploaded", {})
            files.stage(stored, order.get("fetched", {}), order["directory"], self._fetch)
        if "watch_index" in task:
            task_metadata = IndexWatch(task_metadata)
        if carried:
            call = carried[0], *self._calls.arguments(carried[1], self._fetch_arguments)
        else:
            call = _bind(function, templates, resolver, task_metadata, env, task)

        self._reason = "Exception"
        done["called"] = time.time()
        stages = None if executor is _DEFAULT_EXECUTOR else done.setdefault("stages", {})
        try:
            result = executor.execute(*call, task_metadata, stages)
        except OSError as error:
            files.explain_missing(error, [*call[1], *call[2].values()])
            raise
        del call  # the arguments may be large

        if not (self._channel.forked or "service" in task):
            self._reason = "BadResult"
            began = time.monotonic()
            self._deliver(result, order, done)
            if isinstance(task_metadata, IndexWatch) and not task_metadata.is_index_seen:
                done["ignored_index"] = True
            if (seconds := time.monotonic() - began) >= _SHORTEST_REPORTED_SECONDS:
                done.setdefault("stages", {})["store"] = seconds

    def _deliver(self, result: Any, order: Order, done: Done) -> None:
        """Encode the result and the output files into `done`."""
        task, outbox = self._task, order["outbox"]
        paths = [*task.get("parts", ()), *order["assign"].get("parts", ())]
        delivered = results.encode(result, paths, task, outbox)
        if self._redactor:
            results.move_secrets_to_store(delivered, self._redactor, Path(outbox))
        done.update(delivered)
        if "outputs" in task:
            done["files"], digests = files.collect(task["outputs"], order["directory"], Path(outbox))
            done["objects"] = list({*done.get("objects", ()), *digests})

    def _function(self, call: str) -> Function:
        if call in self._loader.functions:
            return self._loader.function(call)
        with self._process_state.loading():
            return self._loader.function(call)

    def _executor(self, task: WireDict) -> Executor:
        choice = task.get("executor", "default"), task.get("executor_options", "{}")
        if choice == ("default", "{}"):
            return _DEFAULT_EXECUTOR
        self._children_belong = True
        if choice in self._loader.executors:
            return self._loader.executors[choice]
        with self._process_state.loading():
            return self._loader.executor(*choice)


def _serve_pools(_: object) -> None:
    from towline.capture import pools

    pools.install()


def _show_info_records(logging: Any) -> None:
    """Show INFO records without adding a handler, which would disable a task's `logging.basicConfig`."""
    logging.root.setLevel(logging.INFO)
    logging.lastResort.setLevel(logging.INFO)


def _bind(
    function: Function | None,
    templates: Templates,
    resolver: Resolver,
    task_metadata: TaskMetadata,
    env: dict[str, str],
    task: WireDict,
) -> tuple[Function, list[Any], dict[str, Any]]:
    """What an executor is to run: the function or else the command, with its arguments."""
    if function is None:
        argv = [resolver.text(part, f"command[{place}]") for place, part in enumerate(templates.command)]
        variables, stdout = metadata.as_variables(task_metadata) | env, task.get("stdout")
        if stdout:
            _check_stdout(stdout, task_metadata["results_dir"])
        return Command(argv, variables, task.get("parse"), stdout, has_result="service" not in task), [], {}
    args = resolver.value(templates.args)  # first, since they may bring the modules that keywords need
    return function, args, {name: resolver.value(template) for name, template in templates.kwargs.items()}


def _check_stdout(path: str, directory: str) -> None:
    try:
        files.inside(directory, path)
    except archives.LeadsOut as error:
        raise values.BadValue(f"stdout ({path}) is refused: {error}") from None
