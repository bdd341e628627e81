"""Shows encoded values to people without unpickling them."""

import base64
import json
import pickletools
from contextlib import suppress
from itertools import islice
from typing import Any

from towline.data import encoded
from towline.protocol import limits, references
from towline.text import byte_size, one_line

_OPCODES_SEARCHED = 24


def of_value(text: str) -> Any:
    """An encoded value as plain data. A note in angle brackets stands for each pickle and stored object."""
    return of_tree(json.loads(text))


def of_tree(tree: Any) -> Any:
    if marker := encoded.marker_of(tree):
        return tree[marker] if marker == encoded.LITERAL else _note(tree, marker)
    if isinstance(tree, dict):
        return {key: of_tree(child) for key, child in tree.items()}
    return list(map(of_tree, tree)) if isinstance(tree, list) else tree


def of_parameter(tree: Any) -> Any:
    """As `of_value`, for a value in a spec."""

    def show(each: references.Reference) -> Any:
        path = "".join(f"[{step!r}]" for step in each.path)
        return of_value(each.target) if each.kind == "$value" else f"<{each.kind} {each.target}{path}>"

    return references.substitute(tree, show)


def _note(tree: Any, marker: str) -> Any:
    """The note ends with the start of a digest, so that different values look different."""
    if (scalar := encoded.scalar_of(tree)) is not tree:
        return scalar
    body = tree[marker]
    identity = body.get(encoded.KEY) or body.get("digest") or encoded.digest_of(body["data"].encode())
    if marker == encoded.STORED:
        return f"<stored {body.get('kind') or body['format']}, {byte_size(body['size'])}, {identity[:8]}>"
    return f"<pickled {_first_name(base64.b64decode(body['data']))}, {identity[:8]}>"


def _first_name(pickled: bytes) -> str:
    """The class or function that a pickle begins with. Its opcodes are read, and never run."""
    texts: list[str] = []
    with suppress(ValueError):
        for opcode, argument, _ in islice(pickletools.genops(pickled), _OPCODES_SEARCHED):
            if opcode.name == "STACK_GLOBAL" and len(texts) == 2 and "._" not in ".".join(texts):
                return limits.head(".".join(texts), 80)
            if opcode.name not in ("PROTO", "FRAME", "MEMOIZE", "SHORT_BINUNICODE"):
                break
            texts += [argument] if isinstance(argument, str) else []
    return "value"


def as_line(value: Any, length: int = 200) -> str:
    """Plain data on one line of a terminal, as `-p` would take it: text as it is, and all else as JSON."""
    return limits.head(one_line(references.as_text(value)[: length + 1]), length)


def as_literal(value: Any) -> str:
    """Plain data as Python prints it, on one line. A note stands without quotes."""
    is_note = isinstance(value, str) and value.startswith(("<pickled ", "<stored "))
    return limits.head(one_line(value if is_note else repr(value)), limits.ITEM_CHARS)
