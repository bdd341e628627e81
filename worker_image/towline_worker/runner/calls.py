"""The items of a `WorkerPoolExecutor`, each of which brings its own function.

An item is a list of four: its code, its arguments, its keywords as pairs, and the results of other calls.
The code is the text of an encoded value: a list of three texts, each empty or an encoded value itself.
Loading the first makes the user's modules importable. The second is the initializer with its arguments, and
the third the function. A function is a pickle, or the name by which to import it.
"""

import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from towline.capture import call_inputs, namespaces
from towline.data import values
from towline_worker.runner.code import CodeLoader, Function
from towline_worker.runner.process_state import ProcessState

_KEPT_FUNCTIONS = 256


class CallLoader:
    def __init__(
        self, fetch: values.Fetch, process_state: ProcessState, prepared: Callable[[], None]
    ) -> None:
        self._fetch, self._process_state, self._prepared = fetch, process_state, prepared
        self._parts = lru_cache(_KEPT_FUNCTIONS)(lambda code: values.decode(code, fetch))
        self._function = lru_cache(_KEPT_FUNCTIONS)(self._load)
        self._modules = ""
        self._initialized = {""}

    def prepare(self, item: str, loader: CodeLoader) -> tuple[Function, list[Any]]:
        """Load an item's code. Returns its function, and what `arguments` takes."""
        code, *rest = json.loads(item)
        modules, initializer, function = self._parts(code)
        if modules and modules != self._modules:
            values.decode(modules, self._fetch)
            self._modules = modules
        if initializer not in self._initialized:
            self._initialize(initializer, loader)
        return namespaces.enter(self._function(function, modules, loader)), rest

    def arguments(self, rest: list[Any], fetch: values.Fetch) -> tuple[list[Any], dict[str, Any]]:
        args, kwargs, inputs = rest
        if inputs:
            call_inputs.current[:] = values.decode_parsed(inputs, fetch)
        try:
            named = dict(values.decode_parsed(kwargs, fetch)) if kwargs else {}
            return values.decode_parsed(args, fetch), named
        finally:
            call_inputs.current.clear()

    def _load(self, text: str, modules: str, loader: CodeLoader) -> Function:
        """`modules` is part of the cache's key: a name may mean another function after they change."""
        namespaces.leave()
        with self._process_state.loading():
            found = values.decode(text, self._fetch)
            found = loader.find(found) if isinstance(found, str) else found
        function: Function = getattr(found, "__towline_function__", found)
        return function

    def _initialize(self, text: str, loader: CodeLoader) -> None:
        try:
            function, args = values.decode(text, self._fetch)
            entered = namespaces.enter(self._load(function, "", loader), is_setup=True)
            entered(*values.decode(args, self._fetch))
        except Exception as error:
            raise RuntimeError(f"{call_inputs.INITIALIZER_FAILED}: {error!r}") from error
        self._initialized.add(text)
        self._prepared()
