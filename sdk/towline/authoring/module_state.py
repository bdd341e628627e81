"""Tells which variables of the user's modules a worker would not get right by importing them.

A literal or a `def` is compared with the module's text. A computed value cannot be, and may be large or
belong to its machine, so it counts as changed only if the program has a statement that can change it.
"""

import ast
import os
import sys
import tokenize
import warnings
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum, auto
from functools import cache, cached_property
from importlib.machinery import SourceFileLoader
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any

from towline.authoring.module_text import (
    FUNCTIONS,
    ModuleText,
    Seeding,
    Writes,
    assigned_expression,
    literal_value,
    names_bound_by,
    parse_module,
)
from towline.capture import decorated, namespaces
from towline.capture.digests import Digest
from towline.capture.namespaces import MAIN
from towline.capture.origins import ATOMS, import_path, is_own, nested_code, undecorated
from towline.errors import InvalidWorkflow

_MACHINE_SPECIFIC = {"__file__", "environ", "getenv"}


class Change(Enum):
    """Whether a module's variable has changed since the module was imported."""

    NONE = auto()
    WATCHED = auto()  # none so far, but it is a literal that may be changed in place
    ALIASED = auto()  # the program hands it to other code, which may change it
    LIKELY = auto()
    CERTAIN = auto()


def _read(namespace: Mapping[str, Any]) -> str:
    """The file as it is now, which is what a worker imports."""
    try:
        with tokenize.open(namespace.get("__file__") or "") as file:
            return file.read()
    except (OSError, SyntaxError, ValueError):
        return ""


class ModuleState:
    """Judges the variables of the user's modules, for one build. It reads their files on first use."""

    def __init__(self) -> None:
        self._text_of = cache(lambda module: parse_module(_read(vars(module))))
        self._edited = cache(self._find_edited)
        self._writes_to = cache(self._find_writes)
        self._sources = cache(self._find_sources)

    @cached_property
    def modules(self) -> list[ModuleType]:
        return [module for name, module in sorted(sys.modules.items()) if name != MAIN and is_own(module)]

    @cached_property
    def _scripts(self) -> list[ModuleText]:
        script = namespaces.script()
        cells = script.get("In") if isinstance(script.get("In"), list) else None
        texts = cells or [_read(script)]
        return [parse_module(text, True) for text in texts if isinstance(text, str)]

    @cached_property
    def _after_import(self) -> Writes:
        """What the script does, and the functions that something other than an import may call."""
        found, texts = Writes(), [*self._scripts, *map(self._text_of, self.modules)]
        for text in self._scripts:
            found.add(text.at_import)
        waiting = [(name, each) for text in texts for name, each in text.functions.items()]
        found.mentioned |= {name for text in texts for name in text.workflows} | {"__init__"}
        found.mentioned.update(*(text.at_import.mentioned - text.at_import.called for text in texts))
        while called := [each for name, each in waiting if name in found.mentioned]:
            waiting = [(name, each) for name, each in waiting if name not in found.mentioned]
            for each in called:
                found.add(each)
        return found

    @cached_property
    def seedings(self) -> set[Seeding]:
        """The program's calls of anything named `seed`, outside its tasks."""
        return self._after_import.seedings.union(
            *(self._text_of(each).at_import.seedings for each in self.modules)
        )

    def _find_writes(self, module: ModuleType) -> list[Writes]:
        others = [self._text_of(each).at_import for each in self.modules if each is not module]
        return [self._after_import, *others]

    def of_global(self, module: ModuleType, name: str, value: Any, depth: int = 0) -> Change:
        if name.startswith("__") or value is sys.modules.get(f"{module.__name__}.{name}", ...):
            return Change.NONE
        text = self._text_of(module)
        statements = text.binding.get(name, [])
        if len(statements) == 1 and isinstance(statement := statements[0], ast.ImportFrom) and depth < 8:
            original = next(each.name for each in statement.names if (each.asname or each.name) == name)
            above = (module.__package__ or "").rsplit(".", statement.level - 1)[0] if statement.level else ""
            origin = sys.modules.get(".".join(filter(None, (above, statement.module))))
            if origin and is_own(origin) and (found := self.of_global(origin, original, value, depth + 1)):
                return found if found is not Change.NONE else self._by_writes(module, name, value, [])
        is_complete = text.body and "*" not in text.binding
        if not statements and is_complete and not text.at_import.mentioned & {"globals", "exec", "vars"}:
            return Change.LIKELY
        return self._compare(module, name, name, value, statements)

    def of_member(self, kind: type, name: str, value: Any) -> Change:
        module = sys.modules[kind.__module__]
        if isinstance(kind, type(Enum)) or (name.startswith("__") and not callable(value)):
            return Change.NONE
        text = self._text_of(module)
        bodies = [each.body for each in text.binding.get(kind.__name__, ()) if isinstance(each, ast.ClassDef)]
        statements = [each for body in bodies for each in body if name in names_bound_by(each)]
        if name in text.at_import.rebound or type(value) not in (*ATOMS, list, dict, set, tuple):
            statements = []  # the module, a decorator or a metaclass may have set it
        return self._compare(module, name, "", value, statements)

    def of_attribute(self, module: ModuleType, name: str, value: Any) -> Change:
        """Whether an attribute of one of the module's functions has changed since import."""
        return self._by_writes(module, name, value, [])

    def _compare(
        self, module: ModuleType, name: str, qualified: str, value: Any, statements: list[ast.stmt]
    ) -> Change:
        only = statements[0] if len(statements) == 1 else None
        if isinstance(only, (*FUNCTIONS, ast.ClassDef)) and qualified:
            if import_path(undecorated(value)) == (module.__name__, qualified):
                return Change.NONE
            if not only.decorator_list:
                return Change.LIKELY
        elif literal := literal_value(only, name):
            if type(value) is not type(literal[0]) or not _is_same(value, literal[0]):
                return Change.CERTAIN
            return Change.NONE if type(value) in ATOMS else Change.WATCHED
        return self._by_writes(module, name, value, statements)

    def _by_writes(self, module: ModuleType, name: str, value: Any, statements: list[ast.stmt]) -> Change:
        if isinstance(value, ModuleType):
            return Change.NONE
        writes = self._writes_to(module)
        if any(name in each.rebound for each in writes):
            return Change.LIKELY
        sources = self._sources(module, *statements)
        is_machine_specific = bool(sources & _MACHINE_SPECIFIC)
        if isinstance(value, FunctionType) and not import_path(value):
            # Another function from the same factory may have changed the variables that they share.
            others = (each for who, each in self._text_of(module).functions.items() if who != value.__name__)
            if any((each.rebound | each.mutated) & set(value.__code__.co_freevars) for each in others):
                return Change.LIKELY
        if callable(value) and hasattr(value, "__qualname__"):
            return Change.NONE
        if type(value) in ATOMS or isinstance(value, PurePath):
            # The script may have changed what it is computed from, before it imported the module.
            is_derived = not is_machine_specific and any(
                sources & each.at_import.rebound for each in self._scripts
            )
            return Change.LIKELY if is_derived else Change.NONE
        if any(name in each.mutated for each in writes):
            return Change.LIKELY
        return (
            Change.ALIASED if name in self._after_import.aliased and not is_machine_specific else Change.NONE
        )

    def _find_sources(self, module: ModuleType, *statements: ast.stmt) -> set[str]:
        """The names that a value is computed from."""
        binding, found, waiting = self._text_of(module).binding, set[str](), list(statements)
        while waiting:
            nodes = ast.walk(waiting.pop())
            names = {getattr(node, "id", None) or getattr(node, "attr", "") for node in nodes} - found
            found |= names
            waiting += [each for name in names for each in binding.get(name, ())]
        return found

    def check_is_loaded(self, function: FunctionType) -> None:
        """Refuse a function whose file was edited after import, because workers would run the new code."""
        code, module = function.__code__, sys.modules.get(function.__globals__.get("__name__", ""))
        # pytest compiles a test module from other code than its text.
        is_plain = (
            module and type(module.__loader__) is SourceFileLoader and code.co_filename == module.__file__
        )
        if module and is_plain and (now := self._edited(module)) and Digest(code).text not in now:
            raise InvalidWorkflow(
                f"{code.co_filename} was edited after it was imported, so workers would run another "
                f"{function.__name__} than this process; reload the module, or start again"
            )

    def _find_edited(self, module: ModuleType) -> set[str]:
        """The digests of its file's functions, if that was written after Towline was imported."""
        file = vars(module)["__file__"]
        with suppress(OSError, SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            if os.stat(file).st_mtime > decorated.IMPORTED_AT:
                compiled = compile(_read(vars(module)), file, "exec", dont_inherit=True)
                return {Digest(each).text for each in nested_code(compiled)}
        return set()

    def is_made_without_arguments(self, namespace: dict[str, Any], name: str) -> bool:
        """Whether a global is set only as in `name = random.Random()`, with no later `name.seed(...)`."""
        module = sys.modules.get(str(namespace.get("__name__")))
        texts = (
            self._scripts if namespace is namespaces.script() else [self._text_of(module)] if module else []
        )
        calls = [assigned_expression(each, name) for text in texts for each in text.binding.get(name, ())]
        return bool(calls) and all(
            isinstance(each, ast.Call) and not each.args and not each.keywords for each in calls
        )


def _is_same(value: Any, literal: Any) -> bool:
    if type(value) is not type(literal):
        return False
    if type(literal) is dict:
        return _is_same(list(value.items()), list(literal.items()))
    if type(literal) in (list, tuple):
        return len(value) == len(literal) and all(map(_is_same, value, literal))
    return bool(value == literal)
