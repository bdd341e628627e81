"""Decides how each function reaches the workers: by name, as source, or as a pickle, in that order."""

import dis
import inspect
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from towline.authoring.bundle import Bundle
from towline.authoring.extraction import Extractor, import_path, nested_code
from towline.errors import InvalidWorkflow
from towline.manifest import templates
from towline.manifest.submission import Json, Submission


class Code:
    """The code of one Dispatch."""

    def __init__(self, submission: Submission) -> None:
        self._submission = submission
        self._calls: dict[int, tuple[object, str]] = {}  # the function is held so that its id stays its own
        self._pickled: dict[str, str] = {}  # names, by encoded value
        self._extractor = Extractor()
        self._needed: set[str] = set()  # modules that workers will import
        self._wanted: set[str] = set()  # modules that they may import

    def function(self, function: Callable[..., Any]) -> str:
        """What a task's `call` must say."""
        if id(function) not in self._calls:
            self._calls[id(function)] = (function, self._carry(function))
        return self._calls[id(function)][1]

    def _carry(self, function: Callable[..., Any]) -> str:
        if path := import_path(function):
            self._needed.add(path[0])
            return ":".join(path)
        if self._extractor.add(function):
            return function.__name__
        text = templates.encode(function, self._submission)
        self.note_value(function)
        name = str(getattr(function, "__name__", "function")).strip("<>")
        return self._pickled.setdefault(
            text, f"{name}-{len(self._pickled) + 1}"
        )  # no name in the source has a -

    def executor(self, use: Any) -> Any:
        if isinstance(use, str):
            if ":" in use:
                self._wanted.add(use.partition(":")[0])
            return use
        if not isinstance(use, type):
            raise InvalidWorkflow('executor takes a name, a class, or {"use": CLASS, "options": {...}}')
        if not (path := import_path(use)):
            raise InvalidWorkflow(f"workers cannot import the executor {use.__name__}; move it into a module")
        self._needed.add(path[0])
        return ":".join(path)

    def note_value(self, value: Any) -> None:
        """Unpickling it will import modules, and the user's own must go along."""
        finder = _ModuleFinder(_Nowhere(), protocol=5)
        finder.modules = self._wanted
        finder.dump(value)

    def fields(self, include: Iterable[str], module: str) -> Json:
        """`source`, `functions` and `bundle`. `include` is relative to the folder of `module`."""
        if not self._submission.standalone:
            _refuse_while_importing(self._needed)
        source = self._extractor.source()
        bundle = Bundle()
        bundle.add_modules(self._needed, required=True)
        bundle.add_modules(self._wanted)
        bundle.add_imports_of(source)
        file = getattr(sys.modules.get(module), "__file__", None)  # a notebook has none
        bundle.add_paths(Path(file).absolute().parent if file else Path.cwd(), include)
        return {
            "source": source or None,
            "functions": {name: text for text, name in self._pickled.items()},
            "bundle": self._submission.payload(bundle.archive()) if bundle.files else None,
        }


def _refuse_while_importing(modules: set[str]) -> None:
    """Each worker imports these modules, and would start the workflow again, without end."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "<module>" and (name := frame.f_globals.get("__name__")) in modules:
            raise InvalidWorkflow(
                f"importing {name} starts a workflow (line {frame.f_lineno}), and every worker imports it; "
                'put that call under `if __name__ == "__main__":`'
            )


class _Nowhere:
    def write(self, data: object) -> None:
        pass


class _ModuleFinder(cloudpickle.Pickler):  # type: ignore[misc]
    """Walks a value as pickling does, and notes the modules that it refers to."""

    modules: set[str]

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
        elif isinstance(value, CodeType):
            steps = (step for code in nested_code(value) for step in dis.get_instructions(code))
            self.modules.update(step.argval for step in steps if step.opname == "IMPORT_NAME")
        elif callable(value):
            self.modules.add(str(getattr(value, "__module__", "")))
        return super().reducer_override(value)
