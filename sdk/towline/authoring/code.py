"""Decides how each call's function is sent to workers: by name, as source, or as a pickle.

A name or source is preferred where it behaves the same, because any version of Python can run it.
"""

import decimal
import inspect
import linecache
import pickle
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from towline import sources
from towline.authoring.bundle import Bundle
from towline.authoring.captures import Capture
from towline.authoring.code_dependencies import SOURCE, CodeDependencies
from towline.authoring.extraction import Extractor
from towline.authoring.module_state import ModuleState
from towline.authoring.naming import Names
from towline.authoring.packing import Packer
from towline.authoring.random_streams import RandomStreams
from towline.authoring.shared_state import SharedStateChecker
from towline.capture import namespaces, reducers
from towline.capture.decorated import Decorated
from towline.capture.namespaces import VariableId
from towline.capture.origins import import_path, is_by_value, is_own, undecorated
from towline.capture.settings import Setting
from towline.data import encoded
from towline.errors import InvalidWorkflow
from towline.manifest import literals
from towline.manifest.submission import Json, Submission
from towline.pickling import cloudpickle
from towline.protocol import formats, limits, references

# Looking for changes in large variables at every call would take time in proportion to calls times size.
_FREE_CHECKS = 16
_CHECKED_BYTES = 128 * limits.MIB
_CHECKED_BYTES_A_CALL = 16 * limits.KIB


@dataclass(eq=False)
class Call:
    """How a function is sent, with its variables as they were at one or more calls."""

    capture: Capture
    others: list[Any]
    name: str = ""  # what a task's `call` says
    is_pickled: bool = False
    uses: int = 0
    checks: int = 0
    is_unchecked: bool = False  # it was reused without checking its variables for changes


class Code:
    """The code of one Dispatch."""

    def __init__(self, submission: Submission, *, has_source: bool = True) -> None:
        self.source = ""  # known after `fields`
        self.dependencies = CodeDependencies({}, "")  # also known after `fields`
        self.functions: dict[str, str] = {}
        self.tasks: dict[str, Call] = {}
        self.setup: dict[int, Call] = {}  # by the id of the function
        self.derived: set[str] = set()  # the tasks whose `version` is not the user's
        self.extractor = Extractor()
        self._submission, self._has_source = submission, has_source
        self._state = ModuleState()
        self._packer = Packer(self._state)
        self.shared_state = SharedStateChecker()
        self._streams = RandomStreams(self._state)
        self._with_settings: dict[tuple[Call, tuple[Setting, ...]], Call] = {}
        self._latest: dict[tuple[int, ...], Call] = {}  # by the ids of the function and of `others`
        self._pickled: dict[str, str] = {}  # names, by digest
        self._names = Names()
        self._needed: set[str] = set()  # modules that workers will import
        self._wanted: set[str] = set()  # modules that they may import
        self._in_values: dict[str, dict[int, Any]] = {}  # the code that each encoded value holds
        self._has_escaping_code = False  # whether any argument or result may hold code
        self._versions: dict[tuple[Call, str], str] = {}

    @property
    def modules(self) -> set[str]:
        return self._needed | self._wanted

    def needed_modules(self) -> set[str]:
        """Those that workers are sure to import. Raises if one of them is being imported here."""
        _refuse_while_importing(self._needed)
        return self._needed

    def want(self, module: str) -> None:
        """Put a module in the bundle if it is one of the user's, although no task imports it yet."""
        self._wanted.add(module)

    def add_task(self, function: Callable[..., Any], task: Json) -> str:
        """Arrange for `function` to be sent, and return the task's `call`.

        Its arguments must be set already.
        """
        others = self._code_for(task)
        key = (id(function), *others)
        call = self._latest.get(key)
        if call is None or self.has_changed(call):
            call = self._latest[key] = self.new_call(function, list(others.values()))
        call.uses += 1
        self.shared_state.note_task(task, call.capture)
        if settings := (*self._streams.note_task(task, call.capture), *_decimal_context()):
            if (call, settings) not in self._with_settings:
                capture = call.capture.with_settings(settings)
                self._with_settings[call, settings] = Call(capture, call.others, self.pickle(capture), True)
            call = self._with_settings[call, settings]
        self._has_escaping_code |= bool(call.capture.escaping)
        self.tasks[task["name"]] = call
        return call.name

    def add_setup(self, function: Callable[..., Any], step: Json) -> str:
        if id(function) not in self.setup:
            call = self.new_call(function, list(self._code_for(step).values()), is_setup=True)
            self.setup[id(function)] = call
            self.shared_state.note_setup(call.capture)
            self._streams.note_setup(call.capture)
        return self.setup[id(function)].name

    def _code_for(self, task: Json) -> dict[int, Any]:
        """The functions and classes that may be in the arguments, also by way of other tasks."""
        found: dict[int, Any] = {}
        if not self._has_escaping_code:
            return found
        items = task.get("forEach")
        if isinstance(items, dict) and "$each" in items:
            items = {"$from": items["$each"]}
        for each in references.find([task.get("args"), [*task.get("kwargs", {}).values()], items], depth=-2):
            if each.kind == "$value":
                found |= self._in_values.get(each.target, {})
            elif each.kind == "$from" and (above := self.tasks.get(each.target)):
                # A task with its own image may have another Python, which can load no class of the script.
                escaping = above.capture.escaping.items()
                found |= {key: code for key, code in escaping if "image" not in task or import_path(code)}
        return found

    def has_changed(self, call: Call) -> bool:
        """Whether its variables have changed, as far as a budget for looking allows."""
        capture = call.capture
        if capture.is_rebound():
            self._check_unchanged(call)
            return True
        allowed = _CHECKED_BYTES + call.uses * _CHECKED_BYTES_A_CALL
        if call.checks >= _FREE_CHECKS and call.checks * capture.cost > allowed:
            call.is_unchecked = True
            return False
        call.checks += 1
        self._check_unchanged(call)
        return capture.is_mutated()

    def _check_unchanged(self, call: Call) -> None:
        if call.is_unchecked and call.capture.is_mutated():
            name = getattr(call.capture.function, "__name__", "a task")
            raise InvalidWorkflow(
                f"the variables that {name} uses were changed in place, and are too large "
                f"({call.capture.cost >> 10:,} KiB) to be compared at each of its {call.uses:,} calls; "
                "pass what changes as an argument"
            )
        call.is_unchecked = False

    def is_current(self, call: Call) -> bool:
        """Whether its variables still have the values that they had at the call."""
        return not (call.capture.is_rebound() or call.capture.is_mutated())

    def _check_all_unchanged(self) -> None:
        self._streams.check_end()
        for call in self._latest.values():
            self._check_unchanged(call)

    def new_call(self, function: Callable[..., Any], others: list[Any], *, is_setup: bool = False) -> Call:
        call = Call(capture := self._capture(function, others, is_setup), others)
        self._wanted |= capture.modules
        if (path := import_path(function)) and not capture.variables and not capture.has_classes:
            call.name = ":".join(path)
        elif self._is_in_source(capture, is_setup):
            call.name = function.__name__
        else:
            call.name, call.is_pickled = self.pickle(capture), True
        self._needed |= {path[0]} if path else set()
        return call

    def _capture(self, function: Callable[..., Any], others: list[Any], is_setup: bool) -> Capture:
        def is_made_by_setup(var_id: VariableId) -> bool:
            return var_id in self.shared_state.prepared

        return Capture(function, others, self._state, is_made_by_setup, is_setup=is_setup)

    def pickle(self, capture: Capture) -> str:
        """Add a capture to `spec.functions`, and return its name there."""
        if capture.digest not in self._pickled:
            stem = str(getattr(capture.function, "__name__", "function")).strip("<>")
            # No name in the source has a -. A child Dispatch adds its functions to those of its parent.
            name = self._pickled[capture.digest] = self._names.take(f"{stem}-{capture.digest[:12]}")
            self.functions[name] = literals.encode(self._packer.pack(capture), self._submission)
        return self._pickled[capture.digest]

    def _is_in_source(self, capture: Capture, is_setup: bool) -> bool:
        if not self._has_source or import_path(capture.function) or not capture.is_self_contained:
            return False
        return self.shared_state.allows_source(capture, is_setup) and self.extractor.add(capture.function)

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

    def note_value(self, value: Any, text: str) -> None:
        """Record the user's code inside an argument, which must be sent because the task may run it."""
        self._streams.note_value(value, text)
        if text not in self._in_values and "pickle" in text:
            (finder := _CodeFinder()).dump(value)
            if finder.found:
                self._in_values[text], self._has_escaping_code = finder.found, True
            self._wanted |= {str(getattr(each, "__module__", "")) for each in finder.found.values()}

    def fields(self, include: Iterable[str], module: str) -> Json:
        """`source`, `functions` and `bundle`. `include` is relative to the folder of `module`."""
        if not self._submission.standalone:
            _refuse_while_importing(self._needed)
        self._check_all_unchanged()
        self.source = self.extractor.source()
        bundle = Bundle()
        bundle.add_modules(self._needed, required=True)
        bundle.add_modules(self._wanted)
        bundle.add_imports_of(self.source)
        file = getattr(sys.modules.get(module), "__file__", None)  # a notebook has none
        bundle.add_paths(Path(file).absolute().parent if file else Path.cwd(), include)
        self.dependencies = CodeDependencies(bundle.files, self.source)
        return {
            "source": self.source,
            "functions": self.functions,
            "bundle": self._submission.payload(bundle.archive(), formats.BUNDLE) if bundle.files else None,
        }

    def version(self, task: Json) -> str:
        """A digest of the code that a task can reach from its function, its executor and its arguments."""
        self.derived.add(task["name"])
        key = self.tasks[task["name"]], task.get("executor", {}).get("use", "")
        if key not in self._versions:
            calls = [key[0], *self.setup.values()]
            texts = [self.digest(each, self.dependencies, key[1]) for each in calls]
            texts += [each.capture.digest for each in calls if each.is_pickled]
            self._versions[key] = encoded.digest_of(" ".join(texts).encode())[:32]
        return self._versions[key]

    def digest(
        self, call: Call, dependencies: CodeDependencies, executor: str = "", *, as_source: bool = False
    ) -> str:
        """A digest of the text of the modules that a call depends on."""
        own = ".".join(import_path(call.capture.function) or ())
        if not own and (as_source or not call.is_pickled):
            own = f"{SOURCE}.{call.capture.function.__name__}"
        names = call.capture.names | ({executor.replace(":", ".")} if ":" in executor else set())
        return dependencies.digest(names - {own} if own else names, own)


class InheritedCode(Code):
    """The code of a child Dispatch, which is built in a worker and has its parent's source and bundle."""

    def _capture(self, function: Callable[..., Any], others: list[Any], is_setup: bool) -> Capture:
        """Leave out what setup steps have made in this process, since the child runs those steps too."""
        return Capture(function, others, self._state, lambda var_id: True, self._left_out(is_setup))

    def _left_out(self, is_setup: bool) -> Callable[[VariableId], bool]:
        process = namespaces.process
        if is_setup or self.setup:
            return lambda var_id: False
        return lambda var_id: var_id in self._of_setup and var_id not in process.current

    @cached_property
    def _of_setup(self) -> set[VariableId]:
        steps = [Capture(each, (), self._state, lambda var_id: True) for each in namespaces.process.setup]
        return {var_id for each in steps for var_id in each.state}

    def new_call(self, function: Callable[..., Any], others: list[Any], *, is_setup: bool = False) -> Call:
        if self._is_defined(function) and sources.is_written_by_hand():
            # A source that was written by hand is a module, whose globals each process makes for itself.
            capture = Capture(function, (), self._state, lambda var_id: True, lambda var_id: True)
            return Call(capture, [], function.__name__)
        return super().new_call(function, others, is_setup=is_setup)

    def _is_defined(self, function: Callable[..., Any]) -> bool:
        found = getattr(sys.modules.get(SOURCE), getattr(function, "__name__", ""), None)
        return undecorated(found) is function

    def _is_in_source(self, capture: Capture, is_setup: bool) -> bool:
        defined, function = namespaces.process.in_source, capture.function
        return (
            self._is_defined(function)
            and isinstance(function, FunctionType)
            and function.__code__.co_filename == "<spec.source>"
            and not capture.has_classes
            and all(defined.get(each.name) == each.digest for each in capture.variables)
        )

    def fields(self, include: Iterable[str], module: str) -> Json:
        self._check_all_unchanged()
        self.source = "".join(linecache.getlines("<spec.source>"))
        self.dependencies = CodeDependencies(
            files_below(Path(root)) if (root := sources.bundle_directory) else {}, self.source
        )
        return {"functions": self.functions}


def _decimal_context() -> list[Setting]:
    """The decimal context as a setting, if it rounds differently from a worker's default."""
    context = decimal.getcontext()
    if (context.prec, context.rounding) == (28, decimal.ROUND_HALF_EVEN):
        return []
    (context := context.copy()).clear_flags()
    return [("decimal", pickle.dumps(context))]


def files_below(root: Path) -> Mapping[str, Path]:
    found = (path for path in root.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(root).as_posix(): path for path in found if path.is_file()}


def _refuse_while_importing(modules: set[str]) -> None:
    """Refuse to start a workflow while one of `modules` is being imported.

    Each worker imports them, and would start it again without end.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "<module>" and (name := frame.f_globals.get("__name__")) in modules:
            raise InvalidWorkflow(
                f"importing {name} starts a workflow (line {frame.f_lineno}), and every worker imports it; "
                'put that call under `if __name__ == "__main__":`'
            )


def code_in(value: Any, text: str) -> dict[int, Any]:
    """The user's functions, classes and modules in a value, by id. `text` is that value, encoded."""
    if "pickle" not in text:
        return {}
    (finder := _CodeFinder()).dump(value)
    return finder.found


class _NullFile:
    def write(self, data: object) -> None:
        pass


class _CodeFinder(cloudpickle.Pickler):  # type: ignore[misc]
    """Walks a value as pickling does, and notes the user's functions, classes and modules in it."""

    def __init__(self) -> None:
        super().__init__(_NullFile(), protocol=5)
        self.found: dict[int, Any] = {}

    def reducer_override(self, value: Any) -> Any:
        if value is int:
            return NotImplemented
        if not isinstance(value, type | FunctionType | ModuleType | Decorated | reducers.CACHE):
            return reducers.reduce(value) or NotImplemented
        code = undecorated(value)
        module = code if isinstance(code, ModuleType) else sys.modules.get(getattr(code, "__module__", ""))
        is_copied = (
            is_by_value(code) if isinstance(code, type) else code is not module and not import_path(code)
        )
        if is_copied or is_own(module):
            self.found[id(code)] = code
        return int, ()
