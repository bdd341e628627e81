"""Finds which names the statements of a module bind and change, from its text alone."""

import ast
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from towline.protocol.source_index import MUTATORS, called_name, runs_only_as_script

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Seeding(NamedTuple):
    function: str  # as written, such as `np.random.seed`
    argument: str
    is_unconditional: bool


@dataclass
class Writes:
    rebound: set[str] = field(default_factory=set)
    mutated: set[str] = field(default_factory=set)
    aliased: set[str] = field(default_factory=set)
    mentioned: set[str] = field(default_factory=set)
    called: set[str] = field(default_factory=set)
    seedings: set[Seeding] = field(default_factory=set)

    def add(self, other: "Writes") -> None:
        for name, names in vars(other).items():
            getattr(self, name).update(names)


class ModuleText:
    """What the statements of one module, or of one class, write."""

    def __init__(self, body: list[ast.stmt]) -> None:
        self.body = body
        self.at_import = Writes()
        self.functions: dict[str, Writes] = defaultdict(Writes)  # other than tasks
        self.workflows: set[str] = set()
        self.binding: dict[str, list[ast.stmt]] = defaultdict(list)
        writes: dict[ast.stmt, Writes] = {}
        for statement in body:
            self.at_import.add(writes.setdefault(statement, _writes_of(statement)))
            for node in ast.walk(statement):
                if isinstance(node, FUNCTIONS):
                    decorators = set(map(called_name, node.decorator_list))
                    self.workflows |= {node.name} if "workflow" in decorators else set()
                    for each in node.body if "task" not in decorators else ():
                        self.functions[node.name].add(_writes_of(each))
        for statement, own in writes.items():
            names = {*names_bound_by(statement), *own.mutated}
            is_call = not isinstance(statement, (*FUNCTIONS, ast.ClassDef))
            for called in own.called & self.functions.keys() if is_call else ():
                names |= self.functions[called].rebound | self.functions[called].mutated
            for name in names:
                self.binding[name].append(statement)


@lru_cache(maxsize=1024)
def parse_module(text: str, is_script: bool = False) -> ModuleText:
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError):
        body = []
    return ModuleText([each for each in body if is_script or not runs_only_as_script(each)])


def _executed(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a statement, without the bodies of the functions that it defines."""
    stack = [node]
    while stack:
        yield (node := stack.pop())
        stack += node.decorator_list if isinstance(node, FUNCTIONS) else ast.iter_child_nodes(node)


def names_bound_by(statement: ast.stmt) -> Iterator[str]:
    if isinstance(statement, (*FUNCTIONS, ast.ClassDef)):
        yield statement.name
        return
    for node in _executed(statement):
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            yield node.name
        elif isinstance(node, ast.alias):
            yield (node.asname or node.name).partition(".")[0]
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id


def _path(node: ast.AST) -> list[str]:
    """The names in `a.b[0].c`."""
    names = []
    while isinstance(node, ast.Attribute | ast.Subscript):
        names += [node.attr] if isinstance(node, ast.Attribute) else []
        node = node.value
    return [node.id, *reversed(names)] if isinstance(node, ast.Name) else []


def _writes_of(statement: ast.stmt) -> Writes:
    found = Writes()
    for node in _executed(statement):
        if isinstance(node, ast.Global | ast.Nonlocal):
            found.rebound.update(node.names)
        elif isinstance(node, ast.Name):
            found.mentioned.add(node.id)
        elif isinstance(node, ast.Attribute | ast.Subscript):
            found.mentioned.update((path := _path(node))[-1:])
            if not isinstance(node.ctx, ast.Load) and path[:1] != ["self"]:
                found.mutated.update(_path(node.value))
                found.rebound.update([node.attr] if isinstance(node, ast.Attribute) else ())
        elif isinstance(node, ast.AugAssign):
            found.mutated.update(_path(node.target))
        elif isinstance(
            node, ast.Assign | ast.AnnAssign | ast.NamedExpr | ast.Return | ast.For | ast.withitem
        ):
            parts = (each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr))
            found.aliased.update(name for part in parts for each in ast.walk(part) for name in _path(each))
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            found.aliased.update(_path(node.value.func)[:-1])
        if isinstance(node, ast.Call):
            arguments = [*node.args, *(each.value for each in node.keywords)]
            found.called.add(called_name(node))
            if called_name(node) == "seed" and arguments:
                is_certain = isinstance(statement, ast.Expr)
                found.seedings.add(Seeding(ast.unparse(node.func), ast.unparse(arguments[0]), is_certain))
            found.aliased.update(name for each in arguments for name in _path(each))
            if (called := called_name(node)) in ("setattr", "patch", "object"):
                found.mutated.update(name for each in arguments[:1] for name in _path(each))
                texts = (each.value for each in arguments if isinstance(each, ast.Constant))
                found.rebound.update(str(each).rpartition(".")[2] for each in texts)
            elif called in MUTATORS:
                found.mutated.update(_path(node.func)[:-1])
    return found


def assigned_expression(statement: ast.stmt | None, name: str) -> ast.expr | None:
    """The expression in `NAME = EXPRESSION` or `NAME, OTHER = EXPRESSION, ANYTHING`."""
    if not isinstance(statement, ast.Assign | ast.AnnAssign) or not (value := statement.value):
        return None
    for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
        pairs = [(target, value)]
        if isinstance(target, ast.Tuple) and len(target.elts) == len(rights := getattr(value, "elts", ())):
            pairs = list(zip(target.elts, rights, strict=True))
        for left, right in pairs:
            if isinstance(left, ast.Name) and left.id == name:
                return right
    return None


@lru_cache(maxsize=4096)
def literal_value(statement: ast.stmt | None, name: str) -> list[Any]:
    """The literal that a statement assigns to `name`, in a list. The list is empty if there is none."""
    with suppress(ValueError, TypeError, RecursionError):
        return [ast.literal_eval(found)] if (found := assigned_expression(statement, name)) else []
    return []
