"""Pickles an exception as it is.

Python's own way calls the class again with `args`, which is wrong for any `__init__` that takes something
else. These pickles call no `__init__`, and name only the standard library, so that any release loads them.
"""

import copyreg
import operator
from contextlib import suppress
from types import BuiltinFunctionType, MemberDescriptorType
from typing import Any

# These are read-only, or belong to the place where it was raised.
_NOT_COPIED: set[tuple[type, str]] = {(BaseException, "__suppress_context__"), (AttributeError, "obj")}
_NOT_COPIED |= {(BaseExceptionGroup, "message"), (BaseExceptionGroup, "exceptions")}


class _Assignment:
    """Sets an attribute as it is unpickled, even that of a frozen dataclass."""

    def __init__(self, target: BaseException, name: str, value: Any) -> None:
        self._arguments = target, name, value

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__setattr__, self._arguments


def reduce(error: BaseException) -> Any:
    """What `__reduce__` would return for `error`. For use in a pickler's `reducer_override`."""
    kind = type(error)
    if kind in copyreg.dispatch_table:
        return NotImplemented
    reduced: Any
    if (base := _builtin_base(kind)) is None or _pickles_itself(kind):
        reduced = error.__reduce_ex__(5)
        if len(reduced) != 2:
            return reduced
        state = {name: value for name, value in vars(error).items() if name == "__notes__"}
    else:
        members = (error.message, error.exceptions) if isinstance(error, BaseExceptionGroup) else ()
        reduced, state = (base.__new__, (kind, *members)), state_of(error)
    # Loading the assignments does all the work, so the function that is then given them need do nothing.
    return *reduced, [_Assignment(error, *each) for each in state.items()], None, None, operator.is_


def state_of(error: BaseException) -> dict[str, Any]:
    """Its `args` and attributes, with slots and the fields of built-in classes, such as `errno`."""
    state = {"args": error.args} if type(error).args is BaseException.args else {}
    for owner in type(error).__mro__:
        is_builtin = owner.__module__ == "builtins"
        for name, member in vars(owner).items() if is_builtin or "__slots__" in vars(owner) else ():
            if isinstance(member, MemberDescriptorType) and (owner, name) not in _NOT_COPIED:
                with suppress(AttributeError):  # an empty slot
                    # A built-in field that was never set reads as None, but None would show in the message.
                    if (value := member.__get__(error)) is not None or not is_builtin:
                        state[name] = value
    state |= vars(error)
    return {name: value for name, value in state.items() if not _is_property(type(error), name)}


def _is_property(kind: type, name: str) -> bool:
    return isinstance(getattr(kind, name, None), property)


def _builtin_base(kind: Any) -> Any:
    """The class that can make a blank instance. None if an extension module's class comes first."""
    while not isinstance(vars(kind).get("__new__"), BuiltinFunctionType):
        kind = kind.__base__
    return kind if kind.__module__ == "builtins" else None


def _pickles_itself(kind: type) -> bool:
    """Whether it has a custom `__reduce__` that no subclass's `__init__` has made out of date."""
    for owner in kind.__mro__:
        if owner.__module__ != "builtins" and vars(owner).keys() & {"__reduce__", "__reduce_ex__"}:
            return True
        if "__init__" in vars(owner):
            break
    return False
