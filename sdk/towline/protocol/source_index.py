"""What can be told of a Python module from its text, without running it."""

import ast
import hashlib
import re
from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import suppress
from functools import cache, cached_property

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)

FINDS_CODE = re.compile(
    r"\b(sys\.modules|import modules|runpy|run_path|spec_from_file_location|SourceFileLoader|resolve_name"
    r"|pydoc|import_module as|__globals__|f_globals|(?<!\.)(eval|exec)(?=\())\b"
)
WATCHES_SUBCLASSES = re.compile(
    r"__init_subclass__|__subclasses__|__set_name__|metaclass=(?!(abc\.)?ABCMeta)"
)

# Methods and functions that, by their names, change an object.
MUTATORS = frozenset(
    {
        *("add", "append", "appendleft", "extend", "fill", "insert", "put", "register", "seed", "update"),
        *("clear", "delattr", "discard", "pop", "popitem", "popleft", "remove", "reverse", "sort"),
        *("set", "setattr", "setdefault", "setitem", "__setattr__", "__setitem__"),
    }
)


class SourceIndex:
    def __init__(self, source: str | None) -> None:
        self._source = source or ""
        self._versions: dict[str, str] = {}
        self._used, self._called_by_name = cache(_used), cache(_called_by_name)
        self._indirect: dict[str, str] = {}
        self.names: set[str] | None = None  # all that it may bind; None where only running it could tell
        self.statements: list[ast.stmt] = []
        try:
            self.statements = ast.parse(self._source).body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return  # the workers' Python may be newer than this one
        names = {name for statement in self.statements for name in _bound(statement)}
        dynamic = any({"globals", "eval", "exec"} & _used(statement) for statement in self.statements)
        self.names = None if dynamic or names & {"*", "__getattr__"} else names

    def version(self, name: str) -> str:
        """A digest of all the code that `name` may run. Comments, layout and other functions do not count."""
        if name not in self._versions:
            text = self._source
            if self.names is not None:
                with suppress(RecursionError):
                    text = "\n".join(map(ast.unparse, self.reached_from(name)))
            self._versions[name] = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
        return self._versions[name]

    def indirect_version(self, name: str) -> str:
        """A digest of the code that `name` may reach without naming it, or "" if `version` covers all.

        It is separate from `version`, which must not change because stored records are keyed by it.
        """
        if self.names is None:
            return ""
        if name not in self._indirect:
            has_hooks = bool(WATCHES_SUBCLASSES.search(self._source))
            acting = {
                each
                for each in self.statements
                if (isinstance(each, ast.ClassDef) and has_hooks)
                or any(called_name(call) in MUTATORS - {"set"} for call in calls_at_import(each))
            }
            self._indirect[name] = hashlib.sha256(self._source.encode(errors="replace")).hexdigest()[:32]
            with suppress(RecursionError):
                text = "\n".join(map(ast.unparse, reached := self.reached_from(name, acting)))
                if not FINDS_CODE.search(text):
                    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
                    self._indirect[name] = "" if reached == self.reached_from(name) else digest
        return self._indirect[name]

    @cached_property
    def _definitions(self) -> dict[ast.stmt, set[str]]:
        """The statements that only define, with the names that each binds."""
        own = {
            name
            for each in self.statements
            if not isinstance(each, _IMPORTS)
            for name in _top_level_names(each)
        }
        return {each: _top_level_names(each) for each in self.statements if _only_defines(each, own)}

    def reached_from(self, name: str, acting: Container[ast.stmt] = ()) -> list[ast.stmt]:
        """The definitions that a name leads to, and every statement that might do more than define.

        `acting` are statements that the caller knows to do more.
        """
        defining: dict[str, list[ast.stmt]] = defaultdict(list)
        reached: set[ast.stmt] = set()
        for statement in self.statements:
            if statement not in acting and statement in self._definitions:
                for bound in self._definitions[statement]:
                    defining[bound].append(statement)
            else:
                reached.add(statement)
        wanted = [name.partition(".")[0], *(used for statement in reached for used in self._used(statement))]
        while wanted:
            for statement in defining.pop(wanted.pop(), ()):
                reached.add(statement)
                wanted += self._used(statement) | self._called_by_name(statement)
        return [statement for statement in self.statements if statement in reached]


def _only_defines(statement: ast.stmt, own: set[str]) -> bool:
    """Whether a statement only binds names.

    One that calls the module's `own` code may also register something.
    """
    if isinstance(statement, ast.Assign):
        calls = [node.func for node in ast.walk(statement) if isinstance(node, ast.Call)]
        plain = all(isinstance(target, ast.Name) for target in statement.targets)
        return plain and not any(isinstance(each, ast.Name) and each.id in own for each in calls)
    if isinstance(statement, _DEFINITIONS):
        decorators = (each.func if isinstance(each, ast.Call) else each for each in statement.decorator_list)
        return not any(_used(each) & own for each in decorators)
    is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_docstring or isinstance(statement, _IMPORTS)


def called_name(node: ast.expr) -> str:
    function = node.func if isinstance(node, ast.Call) else node
    return str(getattr(function, "attr", None) or getattr(function, "id", ""))


def calls_at_import(statement: ast.stmt) -> Iterator[ast.expr]:
    """The calls and decorators that run as a statement does, which those in the body of a function do not."""
    stack: list[ast.AST] = [statement]
    while stack:
        node = stack.pop()
        yield from [node] if isinstance(node, ast.Call) else getattr(node, "decorator_list", ())
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            stack += [node.args, *getattr(node, "decorator_list", ())]
        else:
            stack += ast.iter_child_nodes(node)


def runs_only_as_script(statement: ast.stmt) -> bool:
    return (
        isinstance(statement, ast.If)
        and not statement.orelse
        and ast.unparse(statement.test) in ("__name__ == '__main__'", "'__main__' == __name__")
    )


def _top_level_names(statement: ast.stmt) -> set[str]:
    return {statement.name} if isinstance(statement, _DEFINITIONS) else _bound(statement)


def _called_by_name(statement: ast.stmt) -> set[str]:
    """Functions that the tasks of a returned workflow may call."""
    nodes = list(ast.walk(statement))
    strings = {each.value for each in nodes if isinstance(each, ast.Constant) and isinstance(each.value, str)}
    builds_tasks = "call" in strings or any(
        isinstance(each, ast.keyword) and each.arg == "call" for each in nodes
    )
    return strings if builds_tasks else set()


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


def _used(statement: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
