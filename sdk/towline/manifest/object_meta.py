"""Checks a resource's apiVersion, kind and metadata as the API server does."""

import re
from collections.abc import Iterator
from typing import Any

from towline.protocol import limits, names
from towline.protocol.references import suggest
from towline.resources.fields import Metadata
from towline.resources.problems import Invalid, Location, validate

KINDS = ("Dispatch", "DispatchTemplate", "DispatchSchedule", "WorkerPool", "Node")

_TOP_LEVEL = ("apiVersion", "kind", "metadata", "spec", "status")
_METADATA = (
    *("name", "generateName", "namespace", "labels", "annotations", "ownerReferences", "finalizers"),
    *("uid", "resourceVersion", "generation", "selfLink", "managedFields"),
    *("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"),
)
_OBJECT_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_WORD = re.compile(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)
_WORD_RULE = "up to 63 ASCII letters, digits, -, _ and ., with a letter or digit at each end"
_ANNOTATION_BYTES = 256 * limits.KIB

Problem = tuple[Location, str]


def problems(data: dict[str, Any]) -> list[Problem]:
    kind, version = data.get("kind"), str(data.get("apiVersion"))
    if kind not in KINDS:
        hint = suggest(str(kind).title(), KINDS) or ("; apply other kinds with kubectl" if kind else "")
        given = f", not {kind!r}" if kind else ""
        return [(("kind",), f"kind must be {', '.join(KINDS[:-1])} or {KINDS[-1]}{given}{hint}")]
    found = _unknown(data, _TOP_LEVEL, ())
    if version != names.API_VERSION:
        later = f"; if {version} is meant, upgrade Towline" * version.startswith(f"{names.GROUP}/v")
        found.append((("apiVersion",), f"apiVersion must be {names.API_VERSION}{later}"))
    try:
        metadata = validate(Metadata, data.get("metadata", {}), ("metadata",), "metadata")
    except Invalid as invalid:
        return found + invalid.problems
    found += _unknown(data.get("metadata", {}), _METADATA, ("metadata",))
    return [*found, *_name_problems(kind, metadata), *_label_problems(metadata)]


def metadata_problems(metadata: dict[str, Any]) -> list[Problem]:
    """Those of a Dispatch's name, labels and annotations."""
    return problems({"apiVersion": names.API_VERSION, "kind": "Dispatch", "metadata": metadata})


def _unknown(data: dict[str, Any], known: tuple[str, ...], at: Location) -> list[Problem]:
    return [((*at, key), f"unknown field {key!r}{suggest(key, known)}") for key in data if key not in known]


def _is_object_name(name: str) -> bool:
    return len(name) <= 253 and _OBJECT_NAME.fullmatch(name) is not None


def _name_problems(kind: str, metadata: Metadata) -> Iterator[Problem]:
    prefix = None if kind not in ("Dispatch", "Node") or metadata.name else metadata.generate_name
    key, given = ("generateName", prefix) if prefix else ("name", metadata.name)
    if not given:
        yield ("metadata",), f"a {kind} needs metadata.name"
    elif not _is_object_name(f"{given}x" if prefix else given):
        rule = "takes up to 253 lower-case ASCII letters, digits, - and ."
        yield ("metadata", key), f"metadata.{key} {rule}, such as {names.slug(given, 63)!r}"


def _label_problems(metadata: Metadata) -> Iterator[Problem]:
    labels, annotations = metadata.labels or {}, metadata.annotations or {}
    for field, keys in (("labels", labels), ("annotations", annotations)):
        for key in keys:
            prefix, slash, word = (key if field == "labels" else key.lower()).rpartition("/")
            if not _WORD.fullmatch(word) or (slash and not _is_object_name(prefix)):
                yield ("metadata", field, key), f"the key {key!r} takes {_WORD_RULE}, after any DOMAIN/"
    for key, value in labels.items():
        if value and not _WORD.fullmatch(value):
            yield (
                ("metadata", "labels", key),
                f"label {key!r} takes {_WORD_RULE}; an annotation takes any text",
            )
    if sum(len(f"{key}{value}".encode()) for key, value in annotations.items()) > _ANNOTATION_BYTES:
        yield ("metadata", "annotations"), f"annotations are over the limit of {_ANNOTATION_BYTES >> 10} KiB"
