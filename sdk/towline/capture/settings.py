"""Global state of libraries, such as a random seed, that affects a call and so is sent with it."""

import importlib
import pickle
from typing import Any

Setting = tuple[str, bytes]  # a module's name, and its pickled state

_ACCESSORS = {
    "decimal": ("getcontext", "setcontext"),
    "random": ("getstate", "setstate"),
    "numpy.random": ("get_state", "set_state"),
}


def state_of(module: str) -> Any:
    return getattr(importlib.import_module(module), _ACCESSORS[module][0])()


def restore(module: str, state: Any) -> None:
    getattr(importlib.import_module(module), _ACCESSORS[module][1])(state)


def apply(setting: Setting) -> tuple[str, Any]:
    """Set a library's state. Returns the arguments with which `restore` undoes this."""
    module, data = setting
    earlier = state_of(module)
    restore(module, pickle.loads(data))
    return module, earlier
