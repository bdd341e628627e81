"""What can be told of a Python module from its text, without running it."""

import ast
import hashlib
from collections import defaultdict

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class SourceIndex:
    def __init__(self, source: str | None) -> None:
        self._source = source or ""
        self._versions: dict[str, str] = {}
        self.names: set[str] | None = None  # all that it may bind; None where only running it could tell
        try:
            self._statements = ast.parse(self._source).body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return  # the workers' Python may be newer than this one
        names = {name for statement in self._statements for name in _bound(statement)}
        dynamic = any({"globals", "eval", "exec"} & _used(statement) for statement in self._statements)
        self.names = None if dynamic or names & {"*", "__getattr__"} else names

    def version(self, name: str) -> str:
        """A digest of all the code that `name` may run. Comments, layout and other functions do not count."""
        if name not in self._versions:
            text = (
                self._source if self.names is None else "\n".join(map(ast.unparse, self.reached_from(name)))
            )
            self._versions[name] = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
        return self._versions[name]

    def reached_from(self, name: str) -> list[ast.stmt]:
        """The definitions that a name leads to, and every statement that might do more than define."""
        defining: dict[str, list[ast.stmt]] = defaultdict(list)
        reached: set[ast.stmt] = set()
        for statement in self._statements:
            if _only_defines(statement):
                for bound in [statement.name] if isinstance(statement, _DEFINITIONS) else _bound(statement):
                    defining[bound].append(statement)
            else:
                reached.add(statement)
        wanted = [name.partition(".")[0], *(used for statement in reached for used in _used(statement))]
        while wanted:
            for statement in defining.pop(wanted.pop(), ()):
                reached.add(statement)
                wanted += _used(statement)
        return [statement for statement in self._statements if statement in reached]


def _only_defines(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Assign):
        return all(isinstance(target, ast.Name) for target in statement.targets)
    is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_docstring or isinstance(statement, (*_DEFINITIONS, ast.Import, ast.ImportFrom))


def _bound(statement: ast.stmt) -> set[str]:
    names = set()
    for node in ast.walk(statement):
        if isinstance(node, _DEFINITIONS):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


def _used(statement: ast.stmt) -> set[str]:
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
