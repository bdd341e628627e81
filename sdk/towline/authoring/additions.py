"""Builds the tasks that `Run.add` adds to an open run.

They become Nodes, and can use only the run's bundle.
"""

import io
import zipfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from functools import cache
from typing import Any

from towline.authoring.builder import Builder
from towline.authoring.bundle import Bundle
from towline.authoring.code import Code
from towline.authoring.pending import Pending
from towline.authoring.tasks import call_carried
from towline.errors import InvalidWorkflow
from towline.manifest.submission import Json, Submission


class Additions(Builder):
    """A builder for added tasks. `bundle` returns the run's code bundle, or None."""

    def __init__(self, bundle: Callable[[], bytes | None]) -> None:
        submission = Submission({"spec": {}}, standalone=True)
        super().__init__(submission, Code(submission))
        self._bundled = cache(
            lambda: set(zipfile.ZipFile(io.BytesIO(data)).namelist() if (data := bundle()) else ())
        )

    def gather(
        self, taken: Iterable[str], body: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> tuple[Any, dict[str, Json]]:
        """Call `body`.

        Returns its result and the definition of each task that it calls, named to avoid `taken`.
        """
        for name in taken:
            self.names.reserve(name)
        self.submission = Submission({"spec": {}}, standalone=True)
        self.code, self.tasks = Code(self.submission, has_source=False), {}
        with closing(self.submission), self.active():
            returned = body(*args, **kwargs)
        if not self.tasks:
            raise InvalidWorkflow(f"{body!r} calls no task; mark one with @towline.task")
        if self.submission.uploads:
            raise InvalidWorkflow(
                "a run takes no uploads once it has started, so an added task has no local input files "
                f"and no argument over {self.submission.inline_bytes >> 10} KiB; let a task produce it"
            )
        self._check_modules()
        return returned, {task.pop("name"): task for task in self.tasks.values()}

    def pending(self, task: str) -> Pending:
        return Pending(self, task)

    def _check_modules(self) -> None:
        needed = Bundle()
        needed.add_modules(self.code.modules)
        if missing := sorted(
            name for name in needed.files if name.endswith(".py") and name not in self._bundled()
        ):
            raise InvalidWorkflow(
                f"the run was started without {missing[0]}, and code cannot be added to it; "
                "name that file in the workflow's `include`"
            )

    def _set_call(self, function: Callable[..., Any], written: Json) -> None:
        super()._set_call(function, written)
        if pickled := self.code.functions.get(written["call"]):
            written["call"] = f"{call_carried.__module__}:{call_carried.__name__}"
            written["args"] = [{"$value": pickled}, *written.get("args", ())]

    def _items(self, items: Iterable[Any]) -> Any:
        """Refer to a mapped task's whole result, because a Node cannot use `$each`."""
        return self._reference(items) if isinstance(items, Pending) else super()._items(items)

    def order(self, later: Pending, earlier: Iterable[Any]) -> None:
        if later._task not in self.tasks:
            raise InvalidWorkflow(
                f"{later._task!r} is in the run already; write task.after(...) when you add it"
            )
        super().order(later, earlier)
