"""Keeps each class of `spec.source` one class, when its instances are pickled between processes."""

import operator
import sys
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

from towline.pickling import cloudpickle, loads

_sources: dict[str, str] = {}  # the digest of each module that was made from text, by the module's name
_foreign_classes: WeakValueDictionary[tuple[str, str], type] = WeakValueDictionary()

_hand_written = False

bundle_directory: str | None = None  # in a worker's process: where the Dispatch's bundle is unpacked


def register(module: ModuleType, digest: str) -> None:
    """Make cloudpickle copy what `module` defines. It was made from text, so others cannot import it."""
    sys.modules[module.__name__] = module
    cloudpickle.register_pickle_by_value(module)
    _sources[module.__name__] = digest


def is_written_by_hand() -> bool:
    """Whether this process runs a `spec.source` other than the SDK's, which calls itself `__main__`."""
    return _hand_written


def note_author(module: ModuleType) -> None:
    """Record whether a user or the SDK wrote `spec.source`. Call this after its code has run."""
    global _hand_written
    _hand_written = module.__name__ != "__main__"


def digest_for(kind: type) -> str | None:
    """The digest of the source that defines a class, or None if no source has it under its name."""
    source = _sources.get(kind.__module__)
    return source if source and _named(kind.__module__, kind.__qualname__) is kind else None


def _named(module: str, qualified_name: str) -> Any:
    try:
        return operator.attrgetter(qualified_name)(sys.modules[module])
    except AttributeError:
        return None


def load_class(source: str, module: str, name: str, by_value: bytes) -> Any:
    """Return the same class for every pickle of it, so that `isinstance` and `==` work."""
    if _sources.get(module) == source and (own := _named(module, name)):
        return own
    if (kind := _foreign_classes.get((source, name))) is None:
        kind = _foreign_classes[source, name] = loads(by_value)
    return kind
