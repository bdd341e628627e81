"""Finds the code that one call of a task may run, and the current values of the variables that it uses."""

import copy
import functools
import hashlib
import sys
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from towline import sources
from towline.authoring import code_dependencies
from towline.authoring.checksums import checksum, is_small
from towline.authoring.module_state import Change, ModuleState
from towline.authoring.nested_objects import code_in, held_by
from towline.capture import definitions, namespaces, origins, reducers
from towline.capture.digests import Digest, contents_of, is_unseeded, members_of, try_digest
from towline.capture.namespaces import ABSENT, MAIN, Namespace, VariableId
from towline.capture.origins import ATOMS, import_path, is_by_value, is_own, undecorated
from towline.capture.settings import Setting
from towline.errors import InvalidWorkflow

_LOOKS_UP_GLOBALS = {"globals", "eval", "exec", "__globals__"}
_LOOKS_UP_MEMBERS = {"getattr", "vars", "__dict__", "attrgetter", "getmembers", "methodcaller"}
_OF_IPYTHON = {"In", "Out", "exit", "quit", "get_ipython", "open"}


class CapturedVariable(NamedTuple):
    """A variable that is sent to the worker with a call."""

    owner: Any  # a namespace, a class, or a function that has it as an attribute
    name: str
    value: Any
    digest: str
    change: Change | None  # since its module was imported; None for a script's


class Capture:
    """The code and variables that one call of `function` needs.

    `others` are functions, classes and modules among its arguments. `optional` says whether a global that
    cannot be pickled may be omitted, and `left_out` whether a global is always omitted.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        others: Iterable[Any],
        state: ModuleState,
        optional: Callable[[VariableId], bool],
        left_out: Callable[[VariableId], bool] = lambda var_id: False,
        *,
        is_setup: bool = False,
    ) -> None:
        self.function = function
        self.variables: list[CapturedVariable] = []
        self.names: set[str] = set()  # dotted names of the importable code that it may run
        self.modules: set[str] = set()  # modules that it may import
        self.imported: set[str] = set()  # the user's modules that it is sure to import
        self.cells: list[tuple[str, CellType]] = []
        self.escaping: dict[int, Any] = {}  # the classes and functions that its result may hold
        self.read: dict[VariableId, str] = {}  # every global that it uses
        self.assigned: set[VariableId] = set()
        self.functions: list[FunctionType] = []  # the user's that it is likely to call
        self.generators: dict[int, tuple[str, Any]] = {}  # the seeded generators that it holds, with names
        self.settings: tuple[Setting, ...] = ()
        self.unseeded: dict[int, Any] = {}
        self.omitted: set[VariableId] = set()
        self.by_name: dict[int, tuple[str, str]] = {}  # objects of modules that cannot be pickled
        self.uses_all_globals = False  # it looks up globals by name, so all of them are captured
        self.has_classes = False  # whether any class is pickled by value
        self.state: set[VariableId] = set()  # the globals that it assigns, or could change in place
        self.mentioned: set[str] = set()
        self._state, self._optional, self._left_out = state, optional, left_out
        self._is_setup = is_setup
        self._seen: dict[Any, Any] = {}
        self._waiting: deque[Callable[[], None]] = deque()
        self._imports: list[Callable[[], None]] = []
        self._digests: list[str] = []
        self._watched: list[tuple[Mapping[str, Any], str, Any]] = []
        self._mutable: list[Any] = []

        self.own_digest = self._value(function, getattr(function, "__name__", "the task")).text
        self._drain()
        self.own_variables = list(self.variables)
        own = dict(self.generators), dict(self.read), set(self.assigned)
        called = [each for each in self.functions if self._is_called(each)]
        for other in others:
            self._note_escaping(digest := self._value(other, "an argument"))
            if isinstance(other, ModuleType):
                self._members(other, None)
            if not digest.imported:
                self._digests.append(digest.text)
        self._drain()
        self.generators, self.read, self.assigned = own
        self.state |= self.assigned
        # A module that a function imports in its body may or may not be loaded yet, so it must not affect the
        # version.
        names, escaping = set(self.names), dict(self.escaping)
        while self._imports:
            self._imports.pop()()
            self._drain()
        self.names, self.escaping, self.functions = names, escaping, called
        for variable in self.variables:
            if variable.change is not None and (digest_ := try_digest(variable.value)):
                self.names |= set(filter(None, map(_dotted, digest_.imported)))
        self.digest = hashlib.sha256(" ".join([self.own_digest, *sorted(self._digests)]).encode()).hexdigest()
        self._first_checksum, self.cost = checksum(self._mutable)

    @property
    def is_self_contained(self) -> bool:
        """Whether all that it needs are its function's own globals."""
        return (
            not self.has_classes
            and all(
                isinstance(each.owner, dict)
                and (each.change is None or each.owner is getattr(self.function, "__globals__", None))
                for each in self.variables
            )
            and len(self.variables) == len(self.own_variables)
        )

    def with_settings(self, settings: tuple[Setting, ...]) -> "Capture":
        other = copy.copy(self)
        other.settings = settings
        other.digest = Digest((self.digest, settings)).text
        return other

    def _is_called(self, function: FunctionType) -> bool:
        """A class brings all its methods, of which only those count that some code names."""
        owner, _, name = function.__qualname__.rpartition(".")
        is_method = owner and not owner.endswith("<locals>")
        is_named = name in self.mentioned or name == getattr(self.function, "__name__", "")
        return not is_method or is_named or name.startswith("__")

    def is_rebound(self) -> bool:
        """Whether any of its variables has been assigned another object since the capture."""
        return any(owner.get(name, ABSENT) is not value for owner, name, value in self._watched)

    def is_mutated(self) -> bool:
        """Whether any of its variables has been changed in place since the capture.

        This takes time in proportion to `cost`, and may be true although `digest` would be the same.
        """
        return bool(self._mutable) and checksum(self._mutable)[0] != self._first_checksum

    def _drain(self) -> None:
        while self._waiting:
            self._waiting.popleft()()

    def _is_new(self, key: Any, value: Any = None) -> bool:
        is_new = key not in self._seen
        self._seen.setdefault(key, value)
        return is_new

    def _value(self, value: Any, subject: str) -> Digest:
        try:
            digest = Digest(value)
        except InvalidWorkflow:
            raise
        except Exception as error:
            raise InvalidWorkflow(
                f"{subject} cannot be pickled, so workers cannot get it: {error}; "
                "make it inside the task or in a `setup` function, or move it into a module"
            ) from None
        self._visit_digest(value, digest)
        return digest

    def _visit_digest(self, value: Any, digest: Digest) -> None:
        self.cells += digest.cells
        self._watch_inside(value)
        for name, cell in digest.cells:
            for each in contents_of(cell):
                self._note_generator(each, name)
        self.unseeded |= {id(each): each for each in digest.generators if is_unseeded(each)}
        self._visit([*digest.functions, *digest.classes, *digest.imported], sent=True)

    def _watch_inside(self, value: Any) -> None:
        function = undecorated(value)
        if type(function) is FunctionType and (
            import_path(function) or not (function.__closure__ or held_by(function) or vars(function))
        ):
            return
        if type(value) not in ATOMS and not isinstance(value, type | ModuleType):
            self._mutable.append(value)

    def _visit(self, found: Iterable[Any], *, sent: bool) -> None:
        """Queue functions, classes and modules for inspection.

        `sent` is false for those that the worker imports.
        """
        for each in found:
            if not self._is_new((id(each), sent), each):
                continue
            if isinstance(each, ModuleType):
                self.modules.add(each.__name__)
                continue
            if dotted := _dotted(each):
                module = sys.modules[each.__module__]
                self.modules.add(module.__name__)
                if is_own(module) or sent:
                    self.names.add(dotted)
                if is_own(module):
                    self.imported.add(module.__name__)
                    self._waiting.append(functools.partial(self._importable, each, module))
            elif isinstance(each, type):
                self._waiting += [functools.partial(self._class, each, sent)] if is_by_value(each) else []
            else:
                self._waiting.append(functools.partial(self._function, each, sent))

    def _importable(self, value: Any, module: ModuleType) -> None:
        if isinstance(value, type):
            self._class(value, False)
            return
        if type(function := undecorated(value)) is FunctionType:
            self._state.check_is_loaded(function)
            self._function(function, False)
            for name, each in list(vars(function).items()):
                if not name.startswith("__"):
                    self._of_module(function, name, each, self._state.of_attribute(module, name, each))
            for each in (reducers.dispatch_registry(function) or {}).values():
                if getattr(each, "__globals__", None) is namespaces.script():
                    raise InvalidWorkflow(
                        f"the script registers {each.__name__} with {_dotted(function)}, but workers import "
                        f"{module.__name__} without the script; register it in a module"
                    )
        self._visit(code_in(held_by(function) if type(function) is FunctionType else [function]), sent=False)

    def _class(self, kind: type, sent: bool) -> None:
        if sources.digest_for(kind):
            self.names.add(f"{code_dependencies.SOURCE}.{kind.__qualname__}")
            return
        self.escaping[id(kind)] = kind
        members = members_of(kind)
        if sent:
            self.has_classes = True
            head = [definitions.class_key(kind), type(kind), kind.__bases__]
            self._digests.append(self._value(head, f"the class {kind.__name__}").text)
        else:
            self._visit(code_in([type(kind), *kind.__bases__]), sent=False)
        if "__subclasses__" in self.mentioned:
            self._visit(type.__subclasses__(kind), sent=True)
        self._watched += [(vars(kind), name, value) for name, value in vars(kind).items() if name in members]
        for name, value in members.items():
            if sent:
                watched = len(self._mutable)
                digest = self._value(value, f"{kind.__name__}.{name}").text
                if name.startswith("__") and name.endswith("__"):
                    del self._mutable[watched:]  # dunders, like dataclass fields, are large and constant
                self._digests.append(f"{kind.__qualname__}.{name}={digest}")
                self._note_generator(value, f"{kind.__name__}.{name}")
                if type(value) is FunctionType or not name[0] == name[-1] == "_":
                    self.variables.append(CapturedVariable(kind, name, value, digest, None))
            else:
                change = self._state.of_member(kind, name, value) if import_path(kind) else Change.NONE
                self._of_module(kind, name, value, change)

    def _function(self, function: FunctionType, sent: bool) -> None:
        global_vars, uses = function.__globals__, origins.uses_of(function.__code__)
        module = sys.modules.get(str(global_vars.get("__name__")))
        if getattr(module, "__dict__", None) is not global_vars or not getattr(module, "__spec__", None):
            module = None
        if module and module.__name__ != MAIN and global_vars is not namespaces.script():
            if not is_own(module):
                self.modules.add(module.__name__)
                return
        else:
            module = None
        self.mentioned |= uses.names
        self.functions.append(function)
        self.assigned |= {(id(global_vars), name) for name in uses.assigned}
        names = set(uses.globals)
        held = [*map(global_vars.get, uses.globals), *held_by(function)]
        uses_all_globals = uses.names & _LOOKS_UP_GLOBALS & {*uses.globals, "__globals__"}
        if (
            uses_all_globals
            or {"modules", "__name__"} <= uses.names
            or any(e is sys.modules[MAIN] for e in held)
        ):
            self.uses_all_globals = True
            hidden = _OF_IPYTHON if "get_ipython" in global_vars else ()
            names |= {n for n in global_vars if not n.startswith("_" if hidden else "__") and n not in hidden}
        for name in sorted(names):
            if name in global_vars:
                escapes = name in uses.escaping or name not in uses.globals
                self._global(global_vars, module, name, sent, escapes, is_needed=name in uses.globals)
            self._watched.append((global_vars, name, global_vars.get(name, ABSENT)))
            self.read.setdefault((id(global_vars), name), name)
        for each in held:
            if isinstance(each, ModuleType) and each is not sys.modules[MAIN]:
                self._members(each, uses.names, named=sent)
        for level, name in uses.imports:
            above = str(global_vars.get("__package__") or "").rsplit(".", level - 1)[0] if level else ""
            if name := ".".join(filter(None, (above, name))):
                self.modules.add(name)
                self.names |= {name} if sent else set()
                for each in filter(None, map(sys.modules.get, {name, name.partition(".")[0]})):
                    self._imports.append(functools.partial(self._members, each, uses.names))
                if level and not module:
                    self._global(global_vars, None, "__package__", sent, False)
        if sent:
            self.names |= code_dependencies.implied_by(uses.names)

    def _members(self, module: ModuleType, names: frozenset[str] | None, *, named: bool = True) -> None:
        """Capture the members of a module that code with these names may use, or with None all of them."""
        if not self._is_new((id(module), names, named)):
            return
        members = vars(module)
        if not is_own(module):
            for name in sorted((names or set()) & members.keys()):  # a script may have patched a library
                if getattr(members[name], "__globals__", None) is namespaces.script():
                    self._of_module(members, name, members[name], Change.LIKELY)
            return
        self.imported.add(module.__name__)
        if names is None or names & _LOOKS_UP_MEMBERS or not names & members.keys():
            self.names |= {module.__name__} if named else set()
            wanted = [name for name in members if not name.startswith("__")]
        else:
            wanted = list(names & members.keys())
        for name in sorted(wanted):
            if isinstance(members[name], ModuleType):
                if names is not None and name in names:
                    self._members(members[name], names, named=named)
                continue
            self.names |= {f"{module.__name__}.{name}"} if named else set()
            self._watched.append((members, name, members[name]))
            self.read.setdefault((id(members), name), name)
            self._global(members, module, name, False, not callable(members[name]))

    def _global(
        self,
        global_vars: Namespace,
        module: ModuleType | None,
        name: str,
        sent: bool,
        escapes: bool,
        *,
        is_needed: bool = True,
    ) -> None:
        var_id, value = (id(global_vars), name), global_vars[name]
        if escapes and self._is_new((var_id, "escapes")):
            found = code_in([value])
            self.escaping |= {id(each): each for each in found if _is_named(each)}
        if not self._is_new((var_id, sent or not module)):
            return
        if var_id in self.assigned or not (
            type(value) in ATOMS or callable(value) or isinstance(value, ModuleType)
        ):
            self.state.add(var_id)
        if self._left_out(var_id):
            self.omitted.add(var_id)
            return
        if _generator_of(value) and self._state.is_made_without_arguments(global_vars, name):
            self.unseeded[id(value)] = value
        self._note_generator(value, name)
        change = self._state.of_global(module, name, value) if module else None
        if change is not None and not sent:
            self._of_module(global_vars, name, value, change)
            return
        digest = Digest(type(value)) if id(value) in self.unseeded else try_digest(value)
        if digest is None:
            if path := self._module_path(value):
                self.by_name[id(value)] = path
                self.modules.add(path[0])
                self.names.add(".".join(path))
                digest = Digest(path)
            elif not is_needed or self._optional(var_id) or (self._is_setup and var_id in self.assigned):
                self.omitted.add(var_id)
                return
            else:
                digest = self._value(value, f"the global {name!r}")
        self._visit_digest(None if id(value) in self.by_name else value, digest)
        self._digests.append(f"{name}={digest.text}")
        self.variables.append(CapturedVariable(global_vars, name, value, digest.text, change))

    def _module_path(self, value: Any) -> tuple[str, str] | None:
        for module in self._state.modules:
            for name, each in vars(module).items():
                if each is value and self._state.of_global(module, name, value) is not Change.CERTAIN:
                    return module.__name__, name
        return None

    def _of_module(self, owner: Any, name: str, value: Any, change: Change) -> None:
        """Capture a module's variable. It is sent only if importing the module would give another value."""
        code = code_in([value])
        if any(map(_is_of_script, code)) and not (callable(value) and import_path(value)):
            change = Change.CERTAIN
        if change in (Change.WATCHED, Change.ALIASED):
            if change is Change.ALIASED and not is_small(value):
                change = Change.NONE
            else:
                self._watch_inside(value)
        is_sent = change in (Change.ALIASED, Change.LIKELY, Change.CERTAIN) and id(value) not in self.unseeded
        # The worker makes its own copy of what cannot be pickled, such as a connection opened on first use.
        if is_sent and (digest := try_digest(value)):
            self._visit_digest(value, digest)
            self._digests.append(f"{name}={digest.text}")
            self.variables.append(CapturedVariable(owner, name, value, digest.text, change))
        else:
            self._visit([each for each in code if not _is_of_script(each)], sent=False)

    def _note_escaping(self, digest: Digest) -> None:
        found = (*digest.functions, *digest.classes, *digest.imported)
        self.escaping |= {id(each): each for each in found if _is_named(each)}

    def _note_generator(self, value: Any, name: str) -> None:
        generator = _generator_of(value)
        if generator is not None and id(generator) not in self.unseeded and not is_unseeded(generator):
            self.generators.setdefault(id(generator), (name, generator))


def _generator_of(value: Any) -> Any:
    holder = value.__self__ if isinstance(value, MethodType | BuiltinMethodType) else value
    return holder if origins.is_generator(holder) and not origins.singleton_path(holder) else None


def _dotted(value: Any) -> str | None:
    return None if isinstance(value, ModuleType) or not (path := import_path(value)) else ".".join(path)


def _is_of_script(value: Any) -> bool:
    return not isinstance(value, ModuleType) and value.__module__ == MAIN


def _is_named(value: Any) -> bool:
    """Whether a pickled result would refer to this code of the user's by name, and not hold a copy."""
    if isinstance(value, ModuleType):
        return False
    if import_path(value):
        return is_own(sys.modules[value.__module__])
    return is_by_value(value) if isinstance(value, type) else definitions.script_name(value) is not None
