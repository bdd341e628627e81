"""Variables that the engine sets for itself, and that tasks must not inherit."""

import os

_own: set[str] = set()


def skip_pydantic_plugins() -> None:
    """Looking for them reads the metadata of every installed package."""
    if (name := "PYDANTIC_DISABLE_PLUGINS") not in os.environ:
        os.environ[name] = "__all__"
        _own.add(name)


def for_workers() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _own}
