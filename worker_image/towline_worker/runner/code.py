"""Finds the functions and executors that tasks name."""

import importlib
import json
import linecache
import operator
import sys
from collections.abc import Callable
from contextlib import nullcontext
from types import ModuleType
from typing import Any

from towline import sources
from towline.capture import namespaces
from towline.data import encoded, values
from towline.executors import Executor, load_executor
from towline.protocol.references import suggest
from towline_worker.runner import protocol

Function = Callable[..., Any]


class NotFound(Exception):
    """A task's `call` does not name a function that can be loaded."""


class CodeLoader:
    """The code of a Dispatch or of the pool, loaded as it is needed."""

    def __init__(self, code: protocol.Code, fetch: values.Fetch, *, of_pool: bool) -> None:
        self._code = code
        self._fetch = fetch
        self._module_name, self._file_name = (
            ("__pool_source__", "<pool source>") if of_pool else ("__source__", "<spec.source>")
        )
        self._module, self._is_defined, self._of_pool = ModuleType(self._module_name), False, of_pool
        if not of_pool:
            namespaces.serve(vars(self._module))
        self.functions: dict[str, Function] = {}
        self.executors: dict[tuple[str, str], Executor] = {}
        if code["directory"]:
            sys.path.insert(0, code["directory"])
            sources.bundle_directory = code["directory"]

    def function(self, call: str, *, is_setup: bool = False) -> Function:
        """Load a function, and restore its module's variables to the state that this call expects."""
        if call not in self.functions:
            self._check_python()
            namespaces.leave()
            found = self.find(call)
            found = getattr(found, "__towline_function__", found)
            if not callable(found):
                raise NotFound(f"{call!r} is a {type(found).__name__}, which cannot be called")
            self.functions[call] = found
        if self._of_pool:
            return self.functions[call]
        return namespaces.enter(self.functions[call], is_setup=is_setup)

    def executor(self, use: str, options: str) -> Executor:
        if (use, options) not in self.executors:
            self._check_python()
            source = None if ":" in use else vars(self._source())
            self.executors[use, options] = load_executor(use, json.loads(options), source)
        return self.executors[use, options]

    def _check_python(self) -> None:
        if problem := self._code["problem"]:
            raise NotFound(problem)

    def find(self, call: str) -> Any:
        if call in self._code["functions"]:
            return values.decode(self._code["functions"][call], self._fetch)
        module_name, _, name = call.rpartition(":")
        if module_name:
            importlib.invalidate_caches()  # a setup step may have installed it
        module = importlib.import_module(module_name) if module_name else self._source()
        try:
            return operator.attrgetter(name)(module)
        except AttributeError:
            where = f"the module {module_name!r}" if module_name else self._file_name.strip("<>")
            raise NotFound(f"{where} has no function {name!r}{suggest(name, vars(module))}") from None

    def _source(self) -> ModuleType:
        if not self._is_defined:
            text, name = self._code["source"] or "", self._file_name
            # Lets tracebacks show the source. With no mtime, linecache never compares the entry with a file.
            linecache.cache[name] = (len(text), None, [f"{line}\n" for line in text.split("\n")], name)
            module = self._module
            module.__name__ = self._module_name
            sources.register(module, encoded.digest_of(text.encode()))
            with nullcontext() if self._of_pool else namespaces.defining_source():
                exec(compile(text, name, "exec", dont_inherit=True), vars(module))
            if not self._of_pool:
                sources.note_author(module)
            self._is_defined = True
        return self._module
