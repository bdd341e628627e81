"""Builds the tasks that `Run.add` adds to an open run.

They become Nodes, which bring the modules that the run's bundle lacks.
"""

import io
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from towline.authoring.added_code import AddedModules
from towline.authoring.builder import Builder
from towline.authoring.code import Code
from towline.authoring.naming import Names
from towline.authoring.pending import Pending
from towline.authoring.tasks import call_carried, call_with_modules
from towline.data import encoded
from towline.errors import InvalidWorkflow
from towline.manifest import literals
from towline.manifest.submission import Json, Submission

_CARRIED = f"{call_carried.__module__}:{call_carried.__name__}"


class Additions(Builder):
    """A builder for added tasks. `bundle` returns the run's code bundle, or None."""

    def __init__(self, bundle: Callable[[], bytes | None], is_taken: Callable[[str], bool]) -> None:
        submission = Submission({"spec": {}}, standalone=True)
        super().__init__(submission, Code(submission))
        self.names = Names(is_taken)
        self._bundled = cache(
            lambda: set(zipfile.ZipFile(io.BytesIO(data)).namelist() if (data := bundle()) else ())
        )
        self._modules = AddedModules()  # of all tasks so far, since one may get another's objects
        self._modules_text = ""

    @contextmanager
    def gathering(
        self, body: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Iterator[tuple[Any, dict[str, Json], dict[str, Path]]]:
        """Call `body`. Yields its result, the definition of each task that it calls, and their uploads."""
        self.submission = Submission({"spec": {}}, standalone=True)
        self.code, self.tasks = Code(self.submission, has_source=False), {}
        with closing(self.submission):
            with self.active():
                returned = body(*args, **kwargs)
            if not self.tasks:
                raise InvalidWorkflow(f"{body!r} calls no task; mark one with @towline.task")
            modules = self._encode_modules()
            for task in self.tasks.values() if modules else ():
                _carry_modules(task, modules)
            yield returned, {task.pop("name"): task for task in self.tasks.values()}, self.submission.uploads
            self._modules_text = modules  # only now is it sure to be in the store

    def pending(self, task: str) -> Pending:
        return Pending(self, task)

    def _encode_modules(self) -> str:
        self._modules.add(self.code.modules, set())
        if self._modules.take_change():
            self._modules_text = ""
        if self._modules_text or not (text := self._modules.encode(self.submission, self._bundled())):
            return self._modules_text
        return literals.stored(text, self.submission)

    def _set_call(self, function: Callable[..., Any], written: Json) -> None:
        super()._set_call(function, written)
        if pickled := self.code.functions.get(written["call"]):
            written["call"] = _CARRIED
            written["args"] = [{"$value": pickled}, *written.get("args", ())]

    def _items(self, items: Iterable[Any]) -> Any:
        """Refer to a mapped task's whole result, because a Node cannot use `$each`."""
        return self.convert.reference(items) if isinstance(items, Pending) else super()._items(items)

    def order(self, later: Pending, earlier: Iterable[Any]) -> None:
        if later._task not in self.tasks:
            raise InvalidWorkflow(
                f"{later._task!r} is in the run already; write task.after(...) when you add it"
            )
        super().order(later, earlier)


def _carry_modules(task: Json, modules: str) -> None:
    if "call" not in task:
        return
    function, args = encoded.dumps(task["call"]), task.get("args", [])
    if task["call"] == _CARRIED:
        function, args = args[0]["$value"], args[1:]
    task["call"] = f"{call_with_modules.__module__}:{call_with_modules.__name__}"
    task["args"] = [{"$value": f"[{modules},{function}]"}, *args]
