"""Decides how each call's function is sent to workers, as a workflow does, and caches the decision."""

import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from towline.authoring.added_code import AddedModules
from towline.authoring.code import Call, Code, code_in
from towline.authoring.code_dependencies import CodeDependencies
from towline.capture.definitions import Pickled
from towline.capture.origins import import_path
from towline.data import encoded
from towline.futures.tracebacks import Sources
from towline.manifest import literals
from towline.manifest.submission import Submission

_KEPT_FUNCTIONS = 256  # beyond these, all are captured anew, so that closures do not pile up


@dataclass(eq=False)
class SentFunction:
    call: Call
    text: str  # an encoded value: its name, or its pickle
    modules: str = ""  # as of `code`
    code: str = ""  # what an item says, as JSON
    uses: int = 0
    version: str = ""


class Functions:
    """The code of one executor. Large parts join the submission's uploads."""

    def __init__(
        self, submission: Submission, initializer: Callable[..., Any] | None, initargs: tuple[Any, ...]
    ) -> None:
        self._submission, self._initializer = submission, initializer
        self._modules = AddedModules()
        self.sources = Sources()
        self._known: dict[tuple[Any, ...], SentFunction] = {}
        self._start_afresh()
        self._setup = self._setup_version = ""
        if initializer:
            args = literals.encode(list(initargs), submission)
            others = code_in(initargs, args)
            self.want(others)
            call = self._code.new_call(initializer, list(others.values()), is_setup=True)
            self._setup = self._stored(encoded.dumps([self._text_of(call), args]))
            self._note_modules()
            self._setup_version = self._version_of(call) + encoded.canonical(args)

    def _start_afresh(self) -> None:
        self._known.clear()
        self._imported = len(sys.modules)
        self._code = Code(self._submission, has_source=False)
        if self._initializer:
            self._code.add_setup(self._initializer, {})

    def want(self, code: dict[int, Any]) -> None:
        """Send the modules of these functions and classes with the calls from now on."""
        self._modules.add({str(getattr(each, "__module__", "")) for each in code.values()}, set())
        self._note_modules()

    def find(self, function: Callable[..., Any], others: dict[int, Any], *, is_idle: bool) -> SentFunction:
        """`others` are the user's functions and classes among the arguments."""
        key = (_identity(function), *others)
        sent = self._known.get(key)
        if sent and is_idle:  # between rounds a program changes its variables, so look however large they are
            sent.call.checks, sent.call.is_unchecked = 0, False
        if sent is None or self._has_changed(key, sent):
            if len(self._known) >= _KEPT_FUNCTIONS or sent or len(sys.modules) != self._imported:
                self._start_afresh()  # what `Code` has found out about modules may no longer hold
            call = self._code.new_call(function, list(others.values()))
            sent = self._known[key] = SentFunction(call, self._text_of(call))
            self.sources.note([function, *call.capture.functions, *others.values()])
            self.want(others)
        sent.uses += 1
        sent.call.uses += 1
        if sent.uses <= 2 or sent.modules is not self._modules_text:
            sent.modules = self._modules_text
            code = encoded.dumps([sent.modules, self._setup, sent.text])
            # A function that is called once costs no upload, and one that is called often is sent once.
            is_long = len(code) > (256 if sent.uses > 1 else 8192)
            sent.code = encoded.dumps(self._stored(code) if is_long else code)
        return sent

    def _has_changed(self, key: tuple[Any, ...], sent: SentFunction) -> bool:
        try:
            return self._code.has_changed(sent.call)
        except BaseException:
            del self._known[key]  # so that only this call fails
            raise

    def version(self, sent: SentFunction) -> str:
        """A digest of all the code and variables that the function and the initializer can reach."""
        if not sent.version:
            sent.version = encoded.digest_of((self._version_of(sent.call) + self._setup_version).encode())
        return sent.version

    def _version_of(self, call: Call) -> str:
        own = call.capture.digest if call.is_pickled else call.name
        return self._code.digest(call, self._dependencies) + own

    @cached_property
    def _dependencies(self) -> CodeDependencies:
        return CodeDependencies(self._modules.files, "")

    @cached_property
    def _modules_text(self) -> str:
        text = self._modules.encode(self._submission)
        return text and self._stored(text)

    def _note_modules(self) -> None:
        self._modules.add(self._code.modules, self._code.needed_modules())
        if self._modules.take_change():
            vars(self).pop("_modules_text", None)
            vars(self).pop("_dependencies", None)

    def _text_of(self, call: Call) -> str:
        return self._code.functions[call.name] if call.is_pickled else encoded.dumps(call.name)

    def _stored(self, text: str) -> str:
        return literals.stored(text, self._submission)


def as_function(fn: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """A bound method, a partial or another callable object is data, of which each call gets a fresh copy."""
    if (
        type(fn) is MethodType
        and isinstance(fn.__self__, type)
        and getattr(fn.__self__, fn.__name__, None) == fn
    ):
        # cloudpickle would copy a class method's code, and its traceback would then have no source.
        return operator.call, (Pickled(getattr, fn.__self__, fn.__name__, holds_bytecode=False), *args)
    is_code = isinstance(fn, FunctionType | type) or (isinstance(fn, BuiltinFunctionType) and import_path(fn))
    return (fn, args) if is_code else (operator.call, (fn, *args))


def _identity(function: Callable[..., Any]) -> Any:
    """A lambda that a loop makes again and again is one function, unless it holds values of its own."""
    if type(function) is FunctionType and not (
        function.__closure__ or function.__defaults__ or function.__kwdefaults__ or function.__dict__
    ):
        return id(function.__code__), id(function.__globals__)
    return id(function)
