"""Runs tasks through unmodified Covalent executor plugins. The worker's image must have `covalent`."""

import asyncio
import functools
import inspect
import io
import json
import logging
import pkgutil
import platform
import site
import sys
import traceback
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from towline import pickling
from towline.context import TaskMetadata
from towline.executors import calling, command
from towline.executors.base import Executor
from towline.executors.registry import ExecutorNotFound
from towline.protocol.limits import LOG_TAIL_BYTES
from towline.protocol.references import suggest

_HANDLE_FILE = ".covalent-job-handle"


class CovalentExecutor(Executor):
    """`plugin` is a plugin's short name, such as `ssh`, or `module:Class`. `arguments` are for its class."""

    def __init__(self, plugin: str, arguments: dict[str, Any] | None = None) -> None:
        self._make_plugin = functools.partial(_find_plugin(plugin), **(arguments or {}))
        self._sessions: dict[str, _PluginSession] = {}  # by resource name
        # Tasks show INFO records, and at that level the plugins' SSH client logs each step of each poll.
        logging.getLogger("asyncssh").setLevel(logging.WARNING)

    async def setup(self, task_metadata: TaskMetadata) -> None:
        session = self._session(task_metadata)
        await _call(session.plugin.setup, task_metadata=session.metadata)

    async def run(
        self,
        function: Callable[..., Any],
        args: list[Any],
        kwargs: dict[str, Any],
        task_metadata: TaskMetadata,
    ) -> Any:
        from covalent import TransportableObject
        from covalent.executor.utils.wrappers import wrapper_fn

        session = self._session(task_metadata)
        with _pickling_by_value(function):
            packed = TransportableObject(_Remote(function, args, kwargs))
        returned = await _call(
            session.plugin.run, functools.partial(wrapper_fn, packed, [], []), [], {}, session.metadata
        )
        if not isinstance(returned, TransportableObject):
            raise RuntimeError(
                f"the Covalent plugin returned {returned!r:.200} in place of the task's result"
            )
        output, error, result = returned.get_deserialized()
        sys.stdout.write(output)
        if error is not None:
            raise error
        return result

    async def cancel(self, task_metadata: TaskMetadata) -> None:
        await self._session(task_metadata).cancel()

    async def teardown(self, task_metadata: TaskMetadata) -> None:
        session = self._session(task_metadata)
        try:
            await _call(session.plugin.teardown, task_metadata=session.metadata)
        finally:
            del self._sessions[task_metadata["resource_name"]]
            sys.stdout.write(session.plugin.task_stdout.getvalue())
            sys.stderr.write(session.plugin.task_stderr.getvalue())

    def _session(self, task_metadata: TaskMetadata) -> "_PluginSession":
        name = task_metadata["resource_name"]
        if name not in self._sessions:
            self._sessions[name] = _PluginSession(self._make_plugin(), task_metadata)
        return self._sessions[name]


class _PluginSession:
    """A plugin instance for one attempt, with answers to what it would ask Covalent's server."""

    def __init__(self, plugin: Any, task_metadata: TaskMetadata) -> None:
        self.plugin = plugin
        # Plugins name files and jobs by these two ids alone, so each attempt poses as a dispatch of its own.
        self.metadata = {
            "dispatch_id": str(uuid.uuid5(uuid.NAMESPACE_OID, task_metadata["resource_name"])),
            "node_id": task_metadata["node_id"],
            "results_dir": task_metadata["results_dir"],
        }
        # The Slurm plugin downloads a result into this directory, and does not create it.
        Path(task_metadata["results_dir"], self.metadata["dispatch_id"]).mkdir(exist_ok=True)
        self._cancelled = False
        self._handle = Path(task_metadata["results_dir"], _HANDLE_FILE)  # a file outlives a killed process

        plugin._task_stdout, plugin._task_stderr = io.StringIO(), io.StringIO()
        plugin.set_job_status = _as_coroutine(lambda status: True)
        versions = {"python": platform.python_version(), "covalent": sys.modules["covalent"].__version__}
        for name, answer in (
            ("get_cancel_requested", lambda: self._cancelled),
            ("get_version_info", lambda: versions),
            ("set_job_handle", lambda handle: self._handle.write_text(json.dumps(handle))),
        ):
            is_async = inspect.iscoroutinefunction(getattr(plugin, name))
            setattr(plugin, name, _as_coroutine(answer) if is_async else answer)

    async def cancel(self) -> None:
        self._cancelled = True
        handle = json.loads(self._handle.read_text()) if self._handle.exists() else None
        try:
            inspect.signature(self.plugin.cancel).bind(self.metadata, handle)
            can_cancel = True
        except TypeError:  # some plugins have only a placeholder, with other parameters
            can_cancel = False
        if not (can_cancel and await _call(self.plugin.cancel, self.metadata, handle)):
            print("The Covalent plugin did not cancel its job, which may still be running.", file=sys.stderr)


class _Remote:
    """The callable that is sent to the other machine.

    It captures the task's output and traceback, which many plugins would lose.
    """

    def __init__(self, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> None:
        self._call = functools.partial(function, *args, **kwargs)

    def __call__(self) -> tuple[str, Exception | None, Any]:
        output, error, result = _Tail(), None, None
        with redirect_stdout(output), redirect_stderr(output):
            try:
                result = self._call()
            except Exception as raised:
                error = raised
                frames = traceback.format_tb(raised.__traceback__)[1:]
                if type(raised).__name__ != "CommandFailed":
                    raised.add_note("".join(["On the remote machine:\n", *frames]).rstrip())
        return output.text[-LOG_TAIL_BYTES:], error, result


class _Tail(io.StringIO):
    text = ""

    def write(self, text: str) -> int:
        self.text += text
        if len(self.text) > 2 * LOG_TAIL_BYTES:
            self.text = self.text[-LOG_TAIL_BYTES:]
        return len(text)


def _find_plugin(name: str) -> Any:
    try:
        from covalent.executor import _executor_manager
    except ModuleNotFoundError as error:
        raise ExecutorNotFound(
            f"the executor 'covalent' needs the module {error.name!r}; "
            "list covalent and its plugin in the pool's requirements, or use an image that has them"
        ) from error
    if ":" in name:
        return pkgutil.resolve_name(name)
    known = _executor_manager.executor_plugins_map
    if name not in known:
        raise ExecutorNotFound(
            f"no Covalent plugin is named {name!r}{suggest(name, known)}; "
            f"this worker has {', '.join(sorted(known))}"
        )
    return known[name]


async def _call(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if inspect.iscoroutinefunction(method):
        return await method(*args, **kwargs)
    return await asyncio.to_thread(method, *args, **kwargs)


def _as_coroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    async def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return call


@contextmanager
def _pickling_by_value(function: Callable[..., Any]) -> Iterator[None]:
    """Make cloudpickle copy code, because the other machine has neither Towline nor the workflow's bundle."""
    modules = {calling, command, sys.modules[__name__], *_modules_beside(function)}
    # Covalent pickles with the image's cloudpickle, which has not been told of `spec.source`.
    modules |= {sys.modules[name] for name in pickling.cloudpickle.list_registry_pickle_by_value()}
    modules = {each for each in modules if each.__name__ not in cloudpickle.list_registry_pickle_by_value()}
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _modules_beside(function: Callable[..., Any]) -> list[ModuleType]:
    """The loaded modules from the directory that `function` was imported from, unless it is installed."""
    package = sys.modules.get((getattr(function, "__module__", None) or "").partition(".")[0])
    file = getattr(package, "__file__", None) or next(iter(getattr(package, "__path__", ())), None)
    installed = (f"{sys.base_prefix}/lib", *site.getsitepackages(), site.getusersitepackages())
    if not file or file.startswith(installed) or isinstance(function, command.Command):
        return []
    root = f"{Path(file.removesuffix('/__init__.py')).parent}/"
    return [
        module
        for name, module in list(sys.modules.items())
        if (path := getattr(module, "__file__", None) or "").startswith(root)
        and not path.startswith(installed)
        and module.__name__ == name
    ]
