"""Hints for errors that arise when YAML reads a word such as `no` or `on` as a boolean."""

import json
from collections.abc import Collection, Iterator
from typing import Any

_WORDS = {"true": ("y", "yes", "on"), "false": ("n", "no", "off")}


def hint(value: Any) -> str:
    """A clause for a message about a value that should have been text."""
    if isinstance(value, bool):
        word = json.dumps(value)
        return " (YAML reads an unquoted {}, {} or {} as {})".format(*_WORDS[word], word)
    return ""


def lost_key(name: str, keys: Collection[str]) -> str:
    """A clause for a message that `name` is not among `keys`, if YAML may have made it "true" or "false"."""
    became = next((word for word in _WORDS if name.lower() in _WORDS[word] and word in keys), None)
    return f' (YAML reads the unquoted key {name} as "{became}"; put it in quotes)' if became else ""


def in_spec(spec: dict[str, Any]) -> Iterator[str]:
    """Yield a warning for each boolean that may have been meant as text. The spec must not be too deep."""
    yield from _warnings(
        "spec", {key: value for key, value in spec.items() if key not in ("tasks", "notify")}, ()
    )
    for task in spec.get("tasks", ()):
        yield from _warnings(f"task {task['name']!r}", task, ())


def _warnings(subject: str, tree: Any, at: tuple[str | int, ...]) -> Iterator[str]:
    if isinstance(tree, dict | list) and not (isinstance(tree, dict) and "$literal" in tree):
        for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
            if key in _WORDS:
                yield f'{subject}: {at[0]} has the key "{key}"{hint(key == "true")}'
            elif at == ("command",) and isinstance(value, bool):
                yield f"{subject}: command has the word {json.dumps(value)}{hint(value)}"
            yield from _warnings(subject, value, (*at, key))
