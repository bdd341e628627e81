"""Follows names through the user's modules, to find all the code that a function may run."""

import ast
import copy
import hashlib
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path

from towline.protocol.source_index import (
    FINDS_CODE,
    MUTATORS,
    WATCHES_SUBCLASSES,
    SourceIndex,
    called_name,
    calls_at_import,
    runs_only_as_script,
)

SOURCE = "__source__"  # the module that a worker makes of `spec.source`

_READS_FILES = re.compile(
    r"\b(__file__|__path__|__spec__|__loader__|importlib|pkgutil|pkg_resources|getfile|getsourcefile"
    r"|open|read_\w+|load|loadtxt|genfromtxt|fromfile|r?glob|iterdir|listdir|subprocess)\b"
)
_IMPORTERS = ("__import__", "import_module")
_EVERYTHING = ""
_DATA = "*"


def implied_by(names: frozenset[str]) -> set[str]:
    """Extra names to digest, for a function with no source whose bytecode may load code or data."""
    finds_code = names & {*_IMPORTERS, "modules", "exec", "run_path", "spec_from_file_location"}
    return {_EVERYTHING} if finds_code else {_DATA} if _READS_FILES.search(" ".join(names)) else set()


class CodeDependencies:
    """The code that functions depend on.

    `files` are the bundle's, by their names in it. Installed packages count only by name.
    """

    def __init__(self, files: Mapping[str, Path], source: str) -> None:
        self._files, self._source = files, source
        self._modules = {
            name.removesuffix(".py").removesuffix("/__init__").replace("/", "."): name
            for name in sorted(files)
            if name.endswith(".py")
        }
        self._parsed = cache(self._parse)
        self._file_digest = cache(self._read_digest)
        self._side_effects = cache(self._find_side_effects)
        self._origins = cache(self._find_origins)
        # Statements that may act on import are reached from every name of their module, so each is read once.
        self._text = cache(ast.unparse)
        self._chains_in = cache(lambda statement: {tuple(each) for each in _chains([statement])})
        self._imports_in = cache(_imports_in)
        self._follow_cached = cache(self._follow)

    def with_source(self, source: str) -> "CodeDependencies":
        return CodeDependencies(self._files, source)

    def digest(self, dotted_names: Iterable[str], task: str = "") -> str:
        """A digest of all the code that these names lead to.

        `task` names the task's own function, whose options do not count.
        """
        wanted, seen = [*dotted_names], set()
        found = set(wanted)
        if task:
            texts, next_names = self._follow(task, own_options=False)
            found |= {task, *texts}
            wanted += next_names
        while wanted:
            if (name := wanted.pop()) not in seen:
                seen.add(name)
                texts, next_names = self._follow_cached(name)
                found |= texts
                wanted += next_names
        return hashlib.sha256("\0".join(sorted(found)).encode(errors="replace")).hexdigest()

    def _follow(self, dotted: str, own_options: bool = True) -> tuple[set[str], set[str]]:
        """Digests of the code at a dotted name, and the dotted names that this code uses in turn."""
        if dotted == _EVERYTHING:
            return set(map(self._file_digest, self._files)), set()
        if dotted == _DATA:
            return self._data("open", []), set()
        parts = dotted.split(".")
        prefixes = [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
        loaded = [each for each in prefixes if each in self._modules or each == SOURCE]
        # A module that is handed around as a value may be asked for anything.
        inside = [each for each in self._modules if f"{each}.".startswith(f"{dotted}.")]
        visits: list[tuple[str, list[str] | None]] = [(each, None) for each in inside]
        visits += [(each, [""]) for each in loaded[:-1]]  # importing it runs the packages above it
        visits += [(each, parts[each.count(".") + 1 :]) for each in loaded[-1:] if each != dotted]
        texts, next_names = set(), set()
        for module, path in visits:
            index, statements = self._parsed(module)
            if path and index.names is not None:
                statements = index.reached_from(path[0], self._side_effects(module))
            if (
                path
                and not own_options
                and not any(path[0] == chain[0] for chain in self._chains_of(statements))
            ):
                statements = [_without_options(each, path[0]) for each in statements]
            text = "\n".join(map(self._text, statements))
            texts.add(hashlib.sha256(f"{module}\n{text}".encode(errors="replace")).hexdigest())
            texts |= self._data(text, statements)
            next_names |= self._imported(module, statements, path)
            next_names |= {_EVERYTHING} if FINDS_CODE.search(text) else set()
            # An import runs a module, whether or not anything uses the name that it binds.
            imports = self._origins(module).values()
            next_names |= {f"{each}." for origin in imports for each in self._modules_on(origin)}
        return texts, next_names

    def _chains_of(self, statements: list[ast.stmt]) -> set[tuple[str, ...]]:
        return set().union(*map(self._chains_in, statements))

    def _modules_on(self, dotted: str) -> list[str]:
        parts = dotted.split(".")
        return [each for n in range(len(parts)) if (each := ".".join(parts[: n + 1])) in self._modules]

    def _find_origins(self, module: str) -> dict[str, str]:
        """The dotted name of each thing of the user's that a module's top imports, by its name there."""
        found: dict[str, str] = {}
        for node in self._parsed(module)[0].statements:
            if isinstance(node, ast.Import):
                found |= {alias.asname or alias.name: alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                origin = self._absolute(module, node)
                found |= {alias.asname or alias.name: f"{origin}.{alias.name}" for alias in node.names}
        return {name: origin for name, origin in found.items() if self._modules_on(origin)}

    def _find_side_effects(self, module: str) -> set[ast.stmt]:
        """The definitions that may register something or change it, as the module is imported."""
        origins, statements = self._origins(module), self._parsed(module)[0].statements
        own = {
            node.id
            for each in statements
            if isinstance(each, ast.Assign | ast.AnnAssign)
            for node in ast.walk(each)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        } | {each.name for each in statements if isinstance(each, ast.ClassDef)}

        def acts(called: ast.expr) -> bool:
            written = ast.unparse(called.func if isinstance(called, ast.Call) else called)
            if called_name(called) in MUTATORS - {"set"}:
                return True
            for name, origin in origins.items():
                if f"{written}.".startswith(f"{name}."):
                    return self._may_change_things(origin + written.removeprefix(name))
            first = re.split(r"\W", written)[0]
            if any(name.startswith(f"{first}.") for name in origins):
                return True
            return first in own and called_name(called) not in ("with_options", "after")

        def has_side_effects(statement: ast.stmt) -> bool:
            is_subclass = isinstance(statement, ast.ClassDef) and (statement.bases or statement.keywords)
            return bool(is_subclass and self._watches_subclasses) or any(
                map(acts, calls_at_import(statement))
            )

        return set(filter(has_side_effects, statements))

    def _may_change_things(self, dotted: str) -> bool:
        """False only for a function or a class that plainly does not, such as a decorator that just wraps."""
        module = self._modules_on(dotted)[-1]
        index, name = self._parsed(module)[0], dotted.removeprefix(f"{module}.")
        kinds = (ast.FunctionDef, ast.ClassDef)
        if index.names is None or not any(isinstance(e, kinds) and e.name == name for e in index.statements):
            return True
        imported = {name.partition(".")[0] for name in self._origins(module)}
        return any(
            isinstance(node, ast.Global | ast.Nonlocal | ast.AugAssign)
            or (isinstance(node, ast.Name) and node.id in imported)
            or (isinstance(node, ast.Call) and called_name(node) in MUTATORS)
            or (
                isinstance(node, ast.Subscript | ast.Attribute)
                and not isinstance(node.ctx, ast.Load)
                and getattr(node.value, "id", "") != "self"
            )
            for node in _walk(index.reached_from(name))
        )

    @cached_property
    def _watches_subclasses(self) -> bool:
        texts = (self._files[name].read_text(errors="replace") for name in self._modules.values())
        return any(map(WATCHES_SUBCLASSES.search, texts))

    def _parse(self, module: str) -> tuple[SourceIndex, list[ast.stmt]]:
        text = self._source if module == SOURCE else self._files[self._modules[module]].read_bytes()
        with warnings.catch_warnings(action="ignore"):
            try:
                body = [each for each in ast.parse(text).body if not runs_only_as_script(each)]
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
        for node in (node for each in statements for node in self._imports_in(each)):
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
            elif isinstance(node, ast.Call) and called_name(node) in _IMPORTERS:
                name = (_text_of(node.args[0]) if node.args else "") or "."
                unused = any(isinstance(each, ast.Expr) and each.value is node for each in statements)
                found.add(_EVERYTHING if name.startswith(".") else name + "." * unused)
        chains = [*self._chains_of(statements), *([path] if path else [[name] for name in bound])]
        # Names are truncated, because two modules that import a name from each other could lengthen it
        # forever.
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


def _imports_in(statement: ast.stmt) -> list[ast.AST]:
    return [
        node
        for node in ast.walk(statement)
        if isinstance(node, ast.Import | ast.ImportFrom)
        or (isinstance(node, ast.Call) and called_name(node) in _IMPORTERS)
    ]


def _text_of(node: ast.AST) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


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


def _without_options(statement: ast.stmt, name: str) -> ast.stmt:
    """Drop the `@task` decorator, so that a longer timeout or more memory does not make a task run again."""
    if not isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef) or statement.name != name:
        return statement
    bare = copy.copy(statement)
    bare.decorator_list = [each for each in statement.decorator_list if called_name(each) != "task"]
    return bare
