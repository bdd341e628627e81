"""Follows names through the user's modules, to find all the code that a function may run."""

import ast
import copy
import hashlib
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path

from towline.source_index import SourceIndex

SOURCE = "__source__"  # the module that a worker makes of `spec.source`

_READS_FILES = re.compile(r"\b(__file__|__path__|importlib|pkgutil|pkg_resources)\b")
_IMPORTERS = ("__import__", "import_module")
_EVERYTHING = ""


class Reach:
    """`files` are those of the bundle, by their names in it. Installed packages count only by name."""

    def __init__(self, files: Mapping[str, Path], source: str) -> None:
        self._files, self._source = files, source
        self._modules = {
            name.removesuffix(".py").removesuffix("/__init__").replace("/", "."): name
            for name in sorted(files)
            if name.endswith(".py")
        }
        self._parsed = cache(self._parse)
        self._file_digest = cache(self._read_digest)
        self._step = cache(self._follow)

    def digest(self, dotted_names: Iterable[str], task: str = "") -> str:
        """`task` is the function that a task calls. Its own options are not its code."""
        wanted, seen = [*dotted_names], set()
        found = set(wanted)
        if task:
            texts, onward = self._follow(task, own_options=False)
            found |= {task, *texts}
            wanted += onward
        while wanted:
            if (name := wanted.pop()) not in seen:
                seen.add(name)
                texts, onward = self._step(name)
                found |= texts
                wanted += onward
        return hashlib.sha256("\0".join(sorted(found)).encode(errors="replace")).hexdigest()

    def _follow(self, dotted: str, own_options: bool = True) -> tuple[set[str], set[str]]:
        """Digests of the code at a dotted name, and the dotted names that this code uses in turn."""
        if dotted == _EVERYTHING:
            return set(map(self._file_digest, self._files)), set()
        parts = dotted.split(".")
        prefixes = [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
        loaded = [each for each in prefixes if each in self._modules or each == SOURCE]
        # A module that is handed around as a value may be asked for anything.
        inside = [each for each in self._modules if f"{each}.".startswith(f"{dotted}.")]
        visits: list[tuple[str, list[str] | None]] = [(each, None) for each in inside]
        visits += [(each, [""]) for each in loaded[:-1]]  # importing it runs the packages above it
        visits += [(each, parts[each.count(".") + 1 :]) for each in loaded[-1:] if each != dotted]
        texts, onward = set(), set()
        for module, path in visits:
            index, statements = self._parsed(module)
            if path and index.names is not None:
                statements = index.reached_from(path[0])
            if path and not own_options and not any(path[0] == chain[0] for chain in _chains(statements)):
                statements = [_without_options(each, path[0]) for each in statements]
            text = "\n".join(map(ast.unparse, statements))
            texts.add(hashlib.sha256(f"{module}\n{text}".encode(errors="replace")).hexdigest())
            texts |= self._data(text, statements)
            onward |= self._imported(module, statements, path)
        return texts, onward

    def _parse(self, module: str) -> tuple[SourceIndex, list[ast.stmt]]:
        text = self._source if module == SOURCE else self._files[self._modules[module]].read_bytes()
        with warnings.catch_warnings(action="ignore"):
            try:
                body = [each for each in ast.parse(text).body if not _runs_only_as_script(each)]
                return SourceIndex("\n".join(map(ast.unparse, body))), body
            except (SyntaxError, ValueError, RecursionError):  # then its whole text counts
                whole: list[ast.stmt] = [ast.Expr(ast.Constant(text))]
                return SourceIndex("from _ import *"), whole

    def _read_digest(self, name: str) -> str:
        with self._files[name].open("rb") as file:
            return f"{name} {hashlib.file_digest(file, 'sha256').hexdigest()}"

    def _data(self, text: str, statements: list[ast.stmt]) -> set[str]:
        """Code that looks for files beside it may read any data, and may run a script that it names."""
        if not _READS_FILES.search(text):
            return set()
        named = {_text_of(node).rpartition("/")[2] for node in _walk(statements)}
        return {
            self._file_digest(name)
            for name in self._files
            if not name.endswith(".py") or name.rpartition("/")[2] in named
        }

    def _imported(self, module: str, statements: list[ast.stmt], path: list[str] | None) -> set[str]:
        found: set[str] = set()
        bound: dict[str, set[str]] = {}
        for node in _walk(statements):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    top = alias.name.partition(".")[0]
                    bound.setdefault(alias.asname or top, set()).add(alias.name if alias.asname else top)
                    found.add(f"{alias.name}.")  # what runs on import, and no more
            elif isinstance(node, ast.ImportFrom):
                origin = self._absolute(module, node)
                for alias in node.names:
                    bound.setdefault(alias.asname or alias.name, set()).add(f"{origin}.{alias.name}")
                if node.names[0].name == "*":
                    found.add(origin)
            elif isinstance(node, ast.Call) and _called(node) in _IMPORTERS:
                name = (_text_of(node.args[0]) if node.args else "") or "."
                unused = any(isinstance(each, ast.Expr) and each.value is node for each in statements)
                found.add(_EVERYTHING if name.startswith(".") else name + "." * unused)
        chains = [*_chains(statements), *([path] if path else [[name] for name in bound])]
        # Cut short, or two modules that import a name from each other could lengthen it for ever.
        return found | {
            ".".join([*origin.split("."), *rest][:32])
            for first, *rest in chains
            for origin in bound.get(first, ())
        }

    def _absolute(self, module: str, node: ast.ImportFrom) -> str:
        if not node.level:
            return node.module or ""
        package = self._modules.get(module, "").split("/")[: -node.level]
        return ".".join(filter(None, (*package, node.module)))


def _walk(statements: list[ast.stmt]) -> Iterator[ast.AST]:
    return (node for statement in statements for node in ast.walk(statement))


def _text_of(node: ast.AST) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _called(node: ast.expr) -> str:
    function = node.func if isinstance(node, ast.Call) else node
    return str(getattr(function, "attr", None) or getattr(function, "id", ""))


def _chains(statements: list[ast.stmt]) -> Iterator[list[str]]:
    """Each use of a name, with the attributes that follow it: `lab.steps.scale`."""
    stack: list[ast.AST] = [*statements]
    while stack:
        node, attributes = stack.pop(), list[str]()
        while isinstance(node, ast.Attribute):
            attributes.insert(0, node.attr)
            node = node.value
        if isinstance(node, ast.Name):
            yield [node.id, *attributes]
        stack += ast.iter_child_nodes(node)


def _runs_only_as_script(statement: ast.stmt) -> bool:
    return (
        isinstance(statement, ast.If)
        and not statement.orelse
        and ast.unparse(statement.test) in ("__name__ == '__main__'", "'__main__' == __name__")
    )


def _without_options(statement: ast.stmt, name: str) -> ast.stmt:
    """A longer timeout or more memory must not make the finished items of a task run again."""
    if not isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef) or statement.name != name:
        return statement
    bare = copy.copy(statement)
    bare.decorator_list = [each for each in statement.decorator_list if _called(each) != "task"]
    return bare
