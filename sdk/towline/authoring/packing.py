"""Pickles a function together with the variables that `captures` found, for `spec.functions`."""

import importlib
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any

from towline.authoring.captures import Capture, CapturedVariable
from towline.authoring.module_state import Change, ModuleState
from towline.capture import definitions, namespaces, origins, reducers
from towline.capture.definitions import CodePickler, Pickled
from towline.capture.digests import contents_of, try_digest
from towline.capture.namespaces import Namespace, Variable
from towline.errors import InvalidWorkflow

_UNCHANGED = (Change.NONE, Change.WATCHED)


class Packer:
    """Pickles the captures of one Dispatch. An object that several of them hold is one object on a worker."""

    def __init__(self, state: ModuleState) -> None:
        self._state = state
        # This keeps each object alive, so that its id is not reused.
        self._names: dict[int, tuple[Any, str, str]] = {}

    def pack(self, capture: Capture) -> Pickled:
        keys: dict[int, tuple[str, str, str]] = {}
        for name, cell in capture.cells:
            for each in (cell, *filter(_has_identity, contents_of(cell))):
                if id(each) not in keys and (digest := try_digest(each)):
                    keys[id(each)] = self._key(each, "", f"{name}#{len(self._names)}", digest.text)
        for found in capture.variables:
            if _has_identity(found.value):
                namespace_key = namespaces.key_of(found.owner) if isinstance(found.owner, dict) else ""
                name = found.name if namespace_key else f"{found.owner.__qualname__}.{found.name}"
                keys[id(found.value)] = self._key(found.value, namespace_key, name, found.digest)
        pickler = _Pickler(capture, keys)
        try:
            # A function of a module that the worker has imported shares that module's globals.
            pickler.write([Pickled(importlib.import_module, name) for name in sorted(capture.imported)])
            pickler.write(capture.function)
            variables = [_variable(pickler, found) for found in capture.variables]
            pickler.write(variables)
            pickler.write((capture.function, variables, capture.settings))
        except InvalidWorkflow:
            raise
        except Exception as error:
            name = getattr(capture.function, "__name__", "a task")
            raise InvalidWorkflow(f"{name} or something that it uses cannot be pickled: {error}") from None
        data = pickler.file.getvalue()
        return Pickled(definitions.load_captured, data, holds_bytecode=pickler.holds_bytecode)

    @cached_property
    def _in_modules(self) -> dict[int, tuple[ModuleType, str]]:
        modules = self._state.modules
        return {id(value): (each, name) for each in modules for name, value in list(vars(each).items())}

    def _key(self, value: Any, namespace_key: str, name: str, digest: str) -> tuple[str, str, str]:
        """The key by which a worker shares an object between calls.

        An empty digest selects the module's own object, even if a setup step has changed it.
        """
        module, attribute = self._in_modules.get(id(value), (None, ""))
        if module and vars(module).get(attribute) is value and attribute:
            is_unchanged = self._state.of_global(module, attribute, value) in _UNCHANGED
            if is_unchanged and namespace_key != module.__name__:
                return module.__name__, attribute, ""
            return module.__name__, attribute, digest
        _, namespace_key, name = self._names.setdefault(id(value), (value, namespace_key, name))
        return namespace_key, name, digest


def _has_identity(value: Any) -> bool:
    """Whether a value needs a key to stay one object. Classes have their own keys, and imports need none."""
    if type(value) in origins.ATOMS or isinstance(value, type | ModuleType):
        return False
    return not (callable(value) and origins.import_path(value))


def _variable(pickler: CodePickler, found: CapturedVariable) -> Pickled:
    owner = found.owner
    if isinstance(owner, dict):
        owner = pickler.namespace(owner)
    elif isinstance(owner, FunctionType):
        owner = Pickled(vars, owner)
    return Pickled(Variable, owner, found.name, found.value, found.digest, found.change in _UNCHANGED)


class _Pickler(CodePickler):
    def __init__(self, capture: Capture, keys: dict[int, tuple[str, str, str]]) -> None:
        self._capture, self._keys = capture, keys
        self._entering: int | None = None
        self._digested = {(id(each.owner), each.name) for each in capture.variables}
        super().__init__()

    def sends(self, namespace: Namespace, name: str, value: Any) -> bool:
        var_id = id(namespace), name
        return var_id in self._digested or (
            var_id not in self._capture.omitted and super().sends(namespace, name, value)
        )

    def persistent_id(self, value: Any) -> Any:
        """Wraps an object with its key. Pickle then asks again, about the object inside."""
        if id(value) not in self._keys:
            return None
        if self._entering == id(value):
            self._entering = None
            return None
        self._entering = id(value)
        return self._keys[id(value)], value

    def reducer_override(self, value: Any) -> Any:
        if path := self._capture.by_name.get(id(value)):
            return reducers.member, path
        if id(value) in self._capture.unseeded:
            bits = getattr(value, "bit_generator", None)
            return type(value), (Pickled(type(bits)),) if bits else ()
        return super().reducer_override(value)
