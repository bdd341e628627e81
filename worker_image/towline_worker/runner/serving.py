"""Carries out the agent's orders, one at a time."""

import json
import os
import signal
import time
from pathlib import Path
from typing import Any

from towline import archives, encoded, limits, names, values
from towline.context import TaskMetadata
from towline.executors import Command, CommandFailed, Executor, TaskCancelled
from towline.executors.base import interrupt
from towline_worker.runner import failures, files, metadata, results
from towline_worker.runner.arguments import Resolver, Templates
from towline_worker.runner.batch_socket import Turns
from towline_worker.runner.channel import Channel, Objects
from towline_worker.runner.code import Function, Library
from towline_worker.runner.imports import AfterImport
from towline_worker.runner.index_watch import IndexWatch
from towline_worker.runner.protocol import DEVICES_VARIABLE, Done, Order, Scope, Wire
from towline_worker.runner.redaction import Redactor
from towline_worker.runner.tracing import TaskTracing
from towline_worker.runner.workspace import WorkingDirectories, Workspace, has_children, has_left_processes

_DEFAULT_EXECUTOR = Executor()
_OPENED_BYTES = 32 * limits.MIB
_WORTH_TELLING = 0.0005
_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)  # the second is how a shell reports the first


class Server:
    _scope: Scope
    _library: Library
    _task: Wire
    _templates: Templates | None

    def __init__(self, channel: Channel, turns: Turns) -> None:
        self._channel, self._turns = channel, turns
        self._fetch = Objects(channel)
        self._workspace = Workspace()
        self._directories = WorkingDirectories()
        self._libraries: dict[str, Library] = {}
        self._bundle: str | None = None
        self._redactor = Redactor()
        imports = AfterImport()
        imports.add("multiprocessing.reduction", _serve_pools)
        imports.add("logging", _show_info_records)
        self._tracing = TaskTracing(self._redactor, imports)
        self._devices: str | None = None
        self._reason = ""  # what an exception would mean at this moment
        self._interruptible = False
        self._children_belong = False  # to setup steps or to an executor, rather than to one task

    def serve(self) -> None:
        signal.signal(signal.SIGTERM, self._on_sigterm)
        os.register_at_fork(after_in_child=self._restore_sigterm)
        while order := self._channel.next_order():
            order, done = self._run_batch(order["batch"]) if "batch" in order else (order, self._run(order))
            self._channel.finish(done)
            self._tidy(order)  # while the agent reports the outcome

    def _run(self, order: Order) -> Done:
        done: Done = {} if "ping" in order else self._obey(order)
        self._workspace.flush()
        if self._channel.forked:  # the task forked, and the copy has returned as well
            os._exit(1 if "failure" in done else 0)
        if "assign" in order and self._is_spoilt():
            done["spent"] = True
        return done

    def _run_batch(self, orders: list[Order]) -> tuple[Order, Done]:
        """The last order that was carried out, and how that went."""
        last: Order = {}
        done: Done = {}
        for order in orders:
            if not self._turns.take():
                break
            self._tidy(last, order["directory"])
            last, done = order, self._run(order)
            if not self._turns.tell(done):
                break
        return last, done

    def _tidy(self, order: Order, next_directory: str | None = None) -> None:
        self._tracing.leave()
        self._workspace.reset()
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

    def _is_spoilt(self) -> bool:
        return not self._workspace.is_usable() or (not self._children_belong and has_left_processes())

    def _obey(self, order: Order) -> Done:
        done: Done = {}
        try:
            try:
                self._interruptible = True
                self._reason = "SetupFailed" if "steps" in order else "BadInput"
                self._remember(order)
                if "steps" in order:
                    self._set_up(order, done)
                else:
                    self._directories.enter(order["directory"])
                    self._attempt(order, done)
            finally:
                self._interruptible = False
        except BaseException as error:
            if self._channel.forked and isinstance(error, SystemExit):
                self._workspace.flush()
                os._exit(error.code if isinstance(error.code, int) else int(error.code is not None))
            done["failure"], done["objects"] = failures.describe(
                self._reason, error, order.get("outbox"), self._bundle, self._redactor
            )
            done["killed"] = isinstance(error, CommandFailed) and error.status in _KILLED
            done["spent"] = isinstance(error, TaskCancelled | MemoryError)
        return done

    def _remember(self, order: Order) -> None:
        if "devices" in order:
            os.environ[DEVICES_VARIABLE] = self._devices = order["devices"]
            self._workspace.keep()
        if "secrets" in order:
            self._redactor.learn(order["secrets"].values())
        if "scope" in order:
            self._scope = order["scope"]
            if tracing := self._scope["tracing"]:
                os.environ.update(tracing["variables"])
                self._workspace.keep()
                self._tracing.turn_on(self._scope)
            code = self._scope["code"]
            if code["id"] not in self._libraries:
                of_pool = self._scope["dispatch"] is None
                self._libraries[code["id"]] = Library(code, self._fetch, of_pool=of_pool)
            self._library, self._bundle = self._libraries[code["id"]], code["directory"]
        if "task" in order:
            self._task, self._templates = order["task"], None
            if "index" not in order["assign"]:  # the items of several tasks may take turns here
                values.forget_opened(keep_bytes=_OPENED_BYTES)
        if "environment" in order:
            os.environ.update(self._without_devices(json.loads(order["environment"])))
            time.tzset()
            self._workspace.keep()

    def _without_devices(self, env: dict[str, str]) -> dict[str, str]:
        """On a worker with GPUs, the agent alone says which of them a task sees."""
        if self._devices is not None:
            env.pop(DEVICES_VARIABLE, None)
        return env

    def _set_up(self, order: Order, done: Done) -> None:
        resolver = Resolver(self._scope["parameters"], {}, order, self._fetch)
        self._tracing.enter(
            names.traceparent(uid, "", self._scope["trace"], self._scope["sampled"])
            if (uid := self._scope["dispatch"])
            else None
        )
        os.makedirs(order["directory"], exist_ok=True)
        for step in order["steps"]:
            os.chdir(order["directory"])
            about = metadata.for_setup(self._scope, order["directory"])
            templates = Templates(step, {})
            function = self._library.function(templates.call, is_setup=True) if templates.call else None
            _DEFAULT_EXECUTOR.execute(*_bind(function, templates, resolver, about, {}, {}), about)
        self._workspace.keep()
        self._children_belong = done["has_children"] = has_children()

    def _attempt(self, order: Order, done: Done) -> None:
        task, assign = self._task, order["assign"]
        templates = self._templates = self._templates or Templates(task["invocation"], task.get("env", {}))
        about = metadata.for_attempt(self._scope, task, order)
        self._tracing.enter(about["traceparent"])
        resolver = Resolver(self._scope["parameters"], task, order, self._fetch)
        env = {name: resolver.text(value, f"env {name}") for name, value in templates.env.items()}
        if "resolve_env" in order:
            done["result"] = json.dumps(env, sort_keys=True)
            return
        env = self._without_devices(env)
        if "probe" in order:
            self._reason = "Exception"
            Command(order["probe"], metadata.as_variables(about) | env, has_result=False)()
            return

        if env and (templates.call or task.get("executor", "default") != "default"):
            os.environ.update(env)  # again, since a setup step may have set the same variables
            if "TZ" in env:
                time.tzset()

        self._reason = "CodeError"
        executor = self._executor(task)
        if "clean_up" in order or "teardown" in assign:
            self._reason = "Exception"
            executor.clean_up(about, cancel=order.get("clean_up") == "cancel")
            done["result"] = encoded.NULL
            return
        function = self._function(templates.call) if templates.call else None

        self._reason = "BadInput"
        resolver.announce(templates)
        if "files" in task or "files" in assign:
            files.stage(task.get("files", {}) | assign.get("files", {}), order["directory"], self._fetch)
        if "watch_index" in task:
            about = IndexWatch(about)
        call = _bind(function, templates, resolver, about, env, task)

        self._reason = "Exception"
        done["called"] = time.time()
        stages = None if executor is _DEFAULT_EXECUTOR else done.setdefault("stages", {})
        result = executor.execute(*call, about, stages)
        del call  # the arguments may be large

        if not (self._channel.forked or "service" in task):
            self._reason = "BadResult"
            began = time.monotonic()
            self._deliver(result, order, done)
            if isinstance(about, IndexWatch) and not about.is_index_seen:
                done["ignored_index"] = True
            if (seconds := time.monotonic() - began) >= _WORTH_TELLING:
                done.setdefault("stages", {})["store"] = seconds

    def _deliver(self, result: Any, order: Order, done: Done) -> None:
        task, outbox = self._task, order["outbox"]
        paths = [*task.get("parts", ()), *order["assign"].get("parts", ())]
        delivered = results.encode(result, paths, task, outbox)
        if self._redactor:
            results.conceal(delivered, self._redactor, Path(outbox))
        done.update(delivered)
        if "outputs" in task:
            done["files"], digests = files.collect(task["outputs"], order["directory"], Path(outbox))
            done["objects"] = list({*done.get("objects", ()), *digests})

    def _function(self, call: str) -> Function:
        if call in self._library.functions:
            return self._library.function(call)
        with self._workspace.loading():
            return self._library.function(call)

    def _executor(self, task: Wire) -> Executor:
        choice = task.get("executor", "default"), task.get("executor_options", "{}")
        if choice == ("default", "{}"):
            return _DEFAULT_EXECUTOR
        self._children_belong = True
        if choice in self._library.executors:
            return self._library.executors[choice]
        with self._workspace.loading():
            return self._library.executor(*choice)


def _serve_pools(_: object) -> None:
    from towline.capture import pools

    pools.install()


def _show_info_records(logging: Any) -> None:
    """No handler is added, since `logging.basicConfig` in a task or a setup step would then do nothing."""
    logging.root.setLevel(logging.INFO)
    logging.lastResort.setLevel(logging.INFO)


def _bind(
    function: Function | None,
    templates: Templates,
    resolver: Resolver,
    about: TaskMetadata,
    env: dict[str, str],
    task: Wire,
) -> tuple[Function, list[Any], dict[str, Any]]:
    """What an executor is to run: the function or else the command, with its arguments."""
    if function is None:
        argv = [resolver.text(part, f"command[{place}]") for place, part in enumerate(templates.command)]
        variables, stdout = metadata.as_variables(about) | env, task.get("stdout")
        if stdout:
            _check_stdout(stdout, about["results_dir"])
        return Command(argv, variables, task.get("parse"), stdout, has_result="service" not in task), [], {}
    kwargs = {name: resolver.value(template) for name, template in templates.kwargs.items()}
    return function, resolver.value(templates.args), kwargs


def _check_stdout(path: str, directory: str) -> None:
    try:
        files.inside(directory, path)
    except archives.LeadsOut as error:
        raise values.BadValue(f"stdout ({path}) is refused: {error}") from None
