"""References such as `{$from: task}`, which stand in a manifest for values that are known only later."""

import difflib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from towline.protocol import limits, yaml_hints

Path = tuple[str | int, ...]

# `$value` holds an encoded value (see `towline.data.values`): what the API server alters or JSON cannot say.
_LEAVES = ("$param", "$from", "$item", "$value", "$secret")
KEYS = frozenset((*_LEAVES, "$concat", "$literal"))


class BadReference(ValueError):
    """A reference is malformed, or picks a part that the value does not have."""


@dataclass(frozen=True, slots=True)
class Reference:
    kind: str
    target: str
    path: Path = ()


def suggest(word: str, known: Iterable[str]) -> str:
    """A "did you mean" clause, or nothing if no known word is close."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" (did you mean {close[0]!r}?)" if close else ""


def key_of(tree: Any) -> str | None:
    """The key that makes `tree` a reference, or None if it is plain data."""
    if isinstance(tree, dict):
        for key in tree:
            if key in KEYS:
                return str(key)
    return None


def parse(tree: dict[str, Any], key: str) -> Reference:
    """Read any reference but `$concat` and `$literal`. The target of a `$secret` is "NAME/KEY"."""
    if key == "$secret":
        return _parse_secret(tree)
    if has_more := len(tree) > 1:
        _refuse_other_keys(tree, key, "path")
    target = tree[key]
    if not isinstance(target, str):
        raise BadReference(f"{key} takes a name, not {_shown(target)}; put it in quotes")
    if key == "$item" and target not in ("value", "index"):
        raise BadReference(f"$item takes 'value' or 'index', not {target!r}")
    if not has_more:
        return Reference(key, target)
    if not isinstance(path := tree["path"], list) or any(type(step) not in (str, int) for step in path):
        raise BadReference(f"path must be a list of keys and positions, not {_shown(path)}")
    return Reference(key, target, tuple(path))


def _shown(value: Any) -> str:
    parts = value if isinstance(value, list) else [value]
    return limits.head(json.dumps(value), 100) + next(filter(None, map(yaml_hints.hint, parts)), "")


def _parse_secret(tree: dict[str, Any]) -> Reference:
    _refuse_other_keys(tree, "$secret")
    secret = tree["$secret"]
    if isinstance(secret, dict) and secret.keys() == {"name", "key"}:
        parts = (secret["name"], secret["key"])
        if all(
            isinstance(part, str) and re.fullmatch(r"(?!\.\.|\.$)[-._a-zA-Z0-9]+", part) for part in parts
        ):
            return Reference("$secret", "/".join(parts))
    raise BadReference("$secret takes {name: SECRET, key: KEY}")


def _refuse_other_keys(tree: dict[str, Any], *allowed: str) -> None:
    for other in tree:
        if other not in allowed:
            raise BadReference(f"{other!r} cannot stand beside {allowed[0]}; wrap plain data in $literal")


def find(tree: Any, depth: int = 0) -> Iterator[Reference]:
    """Every reference in `tree`, checking the form of each."""
    if depth > limits.NESTING:
        raise BadReference(f"values are nested more than {limits.NESTING} deep, which is the limit")
    key = key_of(tree)
    if key in _LEAVES:
        yield parse(tree, key)
    elif key == "$literal":
        _refuse_other_keys(tree, key)
    elif key == "$concat":
        _refuse_other_keys(tree, key)
        if not isinstance(tree[key], list):
            raise BadReference("$concat takes a list")
        yield from find(tree[key], depth + 1)
    elif isinstance(tree, dict | list):
        if isinstance(tree, dict):
            _refuse_misspelt(tree)
        for child in tree.values() if isinstance(tree, dict) else tree:
            if isinstance(child, (dict, list)) or depth == limits.NESTING:
                yield from find(child, depth + 1)


def _refuse_misspelt(tree: dict[str, Any]) -> None:
    for key in tree:
        if isinstance(key, str) and key.startswith("$") and tree.keys() <= {key, "path"}:
            raise BadReference(f"{key} is not a reference{suggest(key, KEYS)}; wrap plain data in $literal")


def as_text(value: Any) -> str:
    """How a value appears in a command, an environment variable or a `$concat`."""
    if hasattr(value, "__fspath__"):
        return str(value.__fspath__())
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def substitute(tree: Any, resolve: Callable[[Reference], Any]) -> Any:
    """A copy of `tree` with each reference replaced by `resolve(reference)`, which applies the path."""
    key = key_of(tree)
    if key in _LEAVES:
        return resolve(parse(tree, key))
    if key == "$literal":
        return json.loads(json.dumps(tree[key]))
    if key == "$concat":
        return "".join(as_text(substitute(part, resolve)) for part in tree[key])
    if isinstance(tree, dict):
        return {name: substitute(child, resolve) for name, child in tree.items()}
    if isinstance(tree, list):
        return [substitute(child, resolve) for child in tree]
    return tree


def pick(value: Any, path: Path) -> Any:
    """The part of `value` at `path`."""
    for step in path:
        value = pick_step(value, step, path)
    return value


def pick_step(value: Any, step: str | int, path: Path) -> Any:
    """One step of `path`: a key, a position, or a field of a dataclass or a named tuple."""
    try:
        return value[step]
    except (LookupError, TypeError):
        kind = type(value)
        if step in (*getattr(kind, "__dataclass_fields__", ()), *getattr(kind, "_fields", ())):
            return getattr(value, str(step))
        raise BadReference(
            f"path {json.dumps(path)} leads nowhere: a {kind.__name__} has no part {step!r}"
        ) from None


def path_key(path: Path) -> str:
    """The key under which the part of a result at `path` is recorded."""
    return json.dumps(path, separators=(",", ":"))
