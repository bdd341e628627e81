"""Writes functions of a script or a notebook into `spec.source`, where that keeps their meaning.

Source runs under any Python version, and a pickle under only one. A function qualifies if all that it uses is
a module, something importable, a small constant, or another such function.
"""

import __future__

import ast
import dis
import inspect
import linecache
import math
import sys
import warnings
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from towline.authoring.options import as_options
from towline.authoring.tasks import Task
from towline.capture.decorated import Decorated
from towline.capture.definitions import submodules_used
from towline.capture.origins import import_path, nested_code, uses_of
from towline.protocol import limits

_SOURCE_BYTES = limits.SOURCE_BYTES // 4
_BUILT_IN = object()


def imported_inside(code: CodeType) -> set[str]:
    steps = (step for each in nested_code(code) for step in dis.get_instructions(each))
    return {step.argval for step in steps if step.opname == "IMPORT_NAME" and step.argval}


class _NotExtractable(Exception):
    """The function might behave differently as source."""


class _Binding(NamedTuple):
    value: Any
    statement: str


class Extractor:
    def __init__(self) -> None:
        self._bindings: dict[str, _Binding] = {}
        self._submodules: set[str] = set()
        self._checked: set[str] = set()  # the functions whose globals the present `add` has looked at
        self._decorated: dict[str, str] = {}  # statements for functions that others use as tasks or workflows

    def add(self, function: Any) -> bool:
        """Try to add a function to the source under its own name. Returns whether that worked."""
        before = dict(self._bindings), set(self._submodules), dict(self._decorated)
        self._checked = set()
        with suppress(_NotExtractable, RecursionError):
            if isinstance(function, FunctionType):
                self._bind(function.__name__, function, set())
                if len(self.source()) <= _SOURCE_BYTES:
                    return True
        self._bindings, self._submodules, self._decorated = before
        return False

    def source(self) -> str:
        statements = [binding.statement for binding in self._bindings.values() if binding.statement]
        functions = [each for each in statements if each.startswith(("def ", "async "))]
        if not functions:
            return ""
        head = sorted(set(statements) - set(functions), key=lambda each: (" = " in each, each))
        head += [f"__import__({name!r})" for name in sorted(self._submodules)]
        tail = sorted(self._decorated.values())
        # Annotations are then never evaluated, so the names in them need not be defined.
        start = 'from __future__ import annotations\n\n__name__ = "__main__"'
        blocks = [start, "\n".join(head), *functions, "\n".join(tail)]
        return "\n\n".join(filter(None, blocks)) + "\n"

    def _bind(self, name: str, value: Any, attributes: set[str]) -> None:
        if isinstance(value, Decorated) and not (import_path(value) or import_path(value.fn)):
            self._decorated[name] = _decoration(name, value)
            value = value.fn
        if isinstance(value, ModuleType):
            self._submodules |= submodules_used(value.__name__, attributes)
        if name in self._bindings:
            known = self._bindings[name]
            if known.value is not value or (
                type(value) in (list, tuple, dict) and _statement(name, value) != known.statement
            ):
                raise _NotExtractable  # it has changed since an earlier call
            if isinstance(value, FunctionType) and not import_path(value) and name not in self._checked:
                self._checked.add(name)
                if value.__defaults__ or value.__kwdefaults__ or vars(value):
                    _definition(name, value)  # which refuses defaults and attributes that have changed
                self._bind_globals(value)
        elif isinstance(value, FunctionType) and not import_path(value):
            self._bindings[name] = _Binding(value, _definition(name, value))
            self._checked.add(name)
            self._bind_globals(value)
        else:
            if type(value) in (list, dict) and any(each.value is value for each in self._bindings.values()):
                raise _NotExtractable  # two literals would be two objects
            self._bindings[name] = _Binding(value, _statement(name, value))

    def _bind_globals(self, function: FunctionType) -> None:
        codes = list(nested_code(function.__code__))
        if any(level for level, _ in uses_of(function.__code__).imports):
            raise _NotExtractable  # the source is in no package
        attributes = {name for code in codes for name in code.co_names}
        for step in (step for code in codes for step in dis.get_instructions(code)):
            if step.opname in ("LOAD_BUILD_CLASS", "STORE_GLOBAL", "DELETE_GLOBAL"):
                raise _NotExtractable  # a class needs its annotations, and a changed global is not a constant
            if step.opname == "LOAD_GLOBAL":
                if step.argval.startswith("__") or step.argval in ("globals", "eval", "exec"):
                    raise _NotExtractable
                self._bind(step.argval, function.__globals__.get(step.argval, _BUILT_IN), attributes)


def _decoration(name: str, value: Decorated) -> str:
    """The statement that makes `name` a task or workflow again, for a task that builds a child workflow."""
    decorator, options = (
        ("task", as_options(value.fields))
        if isinstance(value, Task)
        else ("workflow", vars(value)["options"])
    )
    if not _is_literal(options, limits.NESTING) or (isinstance(value, Task) and value.predecessors):
        raise _NotExtractable
    return f"{name} = __import__('towline').{decorator}({name}{f', **{options!r}' if options else ''})"


def _statement(name: str, value: Any) -> str:
    def alias(original: str) -> str:
        return original if original == name else f"{original} as {name}"

    if value is _BUILT_IN:
        return ""
    if isinstance(value, ModuleType):
        if value.__name__ == "__main__" or sys.modules.get(value.__name__) is not value:
            raise _NotExtractable
        return f"import {alias(value.__name__)}"
    if _is_literal(value, limits.NESTING) and len(text := repr(value)) <= limits.INLINE_VALUE_BYTES:
        return f"{name} = {text}"
    if (path := import_path(value)) and getattr(sys.modules[path[0]], path[1], None) is value:
        return f"from {path[0]} import {alias(path[1])}"
    raise _NotExtractable


def _is_literal(value: Any, depth: int) -> bool:
    kind = type(value)
    if kind in (list, tuple, dict):
        parts = [*value, *value.values()] if kind is dict else value
        return depth > 0 and len(parts) <= 1024 and all(_is_literal(part, depth - 1) for part in parts)
    if kind in (int, float):
        return abs(value) < 1e300 and math.isfinite(value)
    return value is None or kind in (bool, str, bytes)


def _definition(name: str, function: FunctionType) -> str:
    """The text of a function's `def` without its decorators, because `function` is the undecorated one."""
    code = function.__code__
    if name != code.co_name or function.__closure__ or vars(function):
        raise _NotExtractable
    lines = linecache.getlines(code.co_filename, function.__globals__)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse("".join(lines))
            node = next(node for node in ast.walk(tree) if _defines(node, code))
            assert isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
            # The file may have been edited since. A notebook compiles each statement by itself.
            unchanged = _compiles_to([node], code) or _compiles_to(tree.body, code)
        written = [ast.literal_eval(each) for each in (*node.args.defaults, *node.args.kw_defaults) if each]
    except (SyntaxError, ValueError, TypeError, StopIteration):
        raise _NotExtractable from None
    parameters = inspect.signature(function).parameters.values()
    if not unchanged or repr(written) != repr([p.default for p in parameters if p.default is not p.empty]):
        raise _NotExtractable
    if node.col_offset == 0:
        return "".join(lines[node.lineno - 1 : node.end_lineno]).rstrip()
    node.decorator_list = []
    return ast.unparse(node)


def _defines(node: ast.AST, code: CodeType) -> bool:
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) or node.name != code.co_name:
        return False
    return min([node.lineno, *(each.lineno for each in node.decorator_list)]) == code.co_firstlineno


def _compiles_to(body: list[ast.stmt], code: CodeType) -> bool:
    flags = code.co_flags & __future__.annotations.compiler_flag | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    module = compile(ast.Module(body, []), code.co_filename, "exec", flags, dont_inherit=True)
    return code in nested_code(module)
