"""Puts Python values into a manifest so that the task gets them back exactly."""

import base64
import json
from pathlib import Path
from typing import Any

from towline.data import encoded, values
from towline.errors import InvalidWorkflow
from towline.manifest import scalars
from towline.manifest.submission import Submission
from towline.protocol import limits

_DEPTH = limits.NESTING // 2  # the value may stand deep in its task's arguments already
_MANY_UPLOADS = 500  # each costs a request, and its digest stands in the Dispatch


def literal_of(value: Any, submission: Submission, *, split: bool = False) -> Any:
    """`value` itself where it would arrive unchanged, and else a `$literal` or a `$value`."""
    if _survives(value, _DEPTH) and len(text := encoded.dumps(value)) <= limits.INLINE_VALUE_BYTES:
        copy = json.loads(text)  # the caller may change its value before the manifest is sent
        return {"$literal": copy} if '"$' in text and not isinstance(value, str) else copy
    return {"$value": encode(value, submission, split=split)}


def _survives(value: Any, depth: int) -> bool:
    """Whether the API server returns a value unchanged.

    None is not, because `kubectl apply` removes a null field.
    """
    kind = type(value)
    if kind is str:
        return len(value) <= limits.INLINE_VALUE_BYTES and is_unicode(value)
    if kind is int:
        return value in scalars.INT64
    if kind is float:
        return scalars.survives(value)
    if kind not in (list, dict) or depth == 0 or len(value) > limits.INLINE_VALUE_BYTES:
        return kind is bool
    if kind is list:
        return all(_survives(item, depth - 1) for item in value)
    return keys_survive(value) and all(_survives(item, depth - 1) for item in value.values())


def keys_survive(mapping: dict[Any, Any]) -> bool:
    """Whether the keys are strings in sorted order, which is how the API server returns them."""
    return all(type(key) is str and is_unicode(key) for key in mapping) and list(mapping) == sorted(mapping)


def is_unicode(text: str) -> bool:
    """False for a lone surrogate, as in the name of a file that is not UTF-8."""
    return text.isascii() or text.encode(errors="replace").decode() == text


def encode(value: Any, submission: Submission, *, split: bool = False, by_item: bool = False) -> str:
    """An encoded value, whose large parts join the submission's uploads."""
    try:
        result = values.encode(value, submission.directory, split=split, by_item=by_item)
    except values.BadValue as error:
        cause = error.__cause__
        raise InvalidWorkflow(str(cause if isinstance(cause, InvalidWorkflow) else error)) from None
    too_many = len(submission.uploads) + len(result.objects) > _MANY_UPLOADS
    if too_many and split:
        return encode(value, submission, by_item=True)  # one object, in place of one for each item
    size = sum(path.stat().st_size for path in result.objects.values())
    if (submission.standalone or too_many) and 0 < size <= submission.inline_bytes:
        return encoded.dumps(_inlined(json.loads(result.text), result.objects))
    submission.uploads |= result.objects
    return result.text


def stored(text: str, submission: Submission) -> str:
    """A marker for an encoded value, which joins the submission's uploads however small it is."""
    marker, data = encoded.stored(text)
    if (digest := encoded.digest_of(data)) not in submission.uploads:
        (path := submission.directory / digest).write_bytes(data)
        submission.uploads[digest] = path
    return marker


def _inlined(tree: Any, objects: dict[str, Path]) -> Any:
    if encoded.marker_of(tree) != encoded.STORED:
        return [_inlined(item, objects) for item in tree] if isinstance(tree, list) else tree
    body = tree[encoded.STORED]
    data = objects[body["digest"]].read_bytes()
    if body["format"] == "json":
        return _inlined(json.loads(data), objects)
    notes = {key: note for key, note in body.items() if key not in ("digest", "size", "format")}
    return {encoded.PICKLE: {"data": base64.b64encode(data).decode()} | notes}
