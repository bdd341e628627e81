"""Turns what a task returned into the runner's reply: a value with its parts, or a child workflow."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from towline import encoded, names, references, values
from towline_worker.runner.protocol import Done

_KIND = {"apiVersion": names.API_VERSION, "kind": "Dispatch"}


def encode(result: Any, paths: list[list[Any]], splits: list[list[Any]], outbox: Path) -> Done:
    if hasattr(type(result), "__towline_dispatch__"):
        outbox.mkdir(parents=True, exist_ok=True)
        return _child(*result.__towline_dispatch__(outbox), outbox=outbox)
    if _is_manifest(result):
        return _child(result.get("spec"), {}, outbox=outbox)
    whole = values.encode(result, outbox, split=[] in splits)
    done: Done = {"result": whole.text}
    for path in paths:
        try:
            value = references.pick(result, tuple(path))
        except Exception:
            continue  # the operator reports it, for the task that asked
        part = values.encode(value, outbox, split=path in splits)
        done.setdefault("parts", {})[references.path_key(tuple(path))] = part.text
        whole.objects |= part.objects
    if whole.objects:
        done["objects"] = list(whole.objects)
    return done


def _is_manifest(result: Any) -> bool:
    return isinstance(result, dict) and all(
        isinstance(result.get(key), str) and result[key] == value for key, value in _KIND.items()
    )


def _child(spec: Any, objects: dict[str, Path], *, outbox: Path) -> Done:
    if not isinstance(spec, dict) or encoded.marker_of(spec):
        raise values.BadValue("the Dispatch that the task returned has no spec")
    try:
        text, data = encoded.spill(encoded.dumps(spec))
    except (TypeError, ValueError, RecursionError) as error:
        raise values.BadValue(f"the Dispatch that the task returned is not plain JSON: {error}") from None
    for digest, path in objects.items():
        if path != outbox / digest:
            (shutil.move if path.is_relative_to(outbox) else shutil.copyfile)(path, outbox / digest)
    digests = list(objects)
    if data is not None:
        digests.append(encoded.digest_of(data))
        outbox.mkdir(parents=True, exist_ok=True)
        (outbox / digests[-1]).write_bytes(data)
    if not digests:
        with suppress(OSError):
            outbox.rmdir()
    return {"child": text, "objects": digests}
