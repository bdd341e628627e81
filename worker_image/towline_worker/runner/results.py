"""Turns what a task returned into the runner's reply: a value with its parts, or a child workflow."""

import base64
import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from towline.data import encoded, values
from towline.protocol import names, references
from towline_worker.runner import last_bytes
from towline_worker.runner.protocol import Done, WireDict
from towline_worker.runner.redaction import Redactor

_KIND = {"apiVersion": names.API_VERSION, "kind": "Dispatch"}


def encode(result: Any, paths: list[list[Any]], task: WireDict, directory: str) -> Done:
    if not paths and (text := values.encode_scalar(result)):
        return {"result": text}
    outbox = Path(directory)
    if hasattr(type(result), "__towline_dispatch__"):
        outbox.mkdir(parents=True, exist_ok=True)
        return _child(*result.__towline_dispatch__(outbox), outbox=outbox)
    if _is_manifest(result):
        return _child(result.get("spec"), {}, outbox=outbox)
    splits, by_item = task.get("splits", ()), "by_item" in task
    split = [] in splits
    whole = values.encode(result, outbox, split=split, picks=task.get("picks", ()), by_item=split and by_item)
    done: Done = {"result": whole.text}
    for digest in whole.objects:  # `bytes` have one
        last_bytes.keep(digest, result)
    for path in paths:
        try:
            value = references.pick(result, tuple(path))
        except Exception:
            continue  # the operator fails the task that asked for this part
        split = path in splits
        part = values.encode(value, outbox, split=split, by_item=split and by_item)
        done.setdefault("parts", {})[references.path_key(tuple(path))] = part.text
        whole.objects |= part.objects
    if whole.objects:
        done["objects"] = list(whole.objects)
    return done


def move_secrets_to_store(done: Done, redactor: Redactor, outbox: Path) -> None:
    """Move to the store any value that holds a secret, so that a status shows only its digest."""
    if "child" in done and redactor.finds(done["child"].encode()):
        raise values.BadValue("the workflow that the task returned holds the value of a Secret; use $secret")

    def concealed(text: str) -> str:
        tree = json.loads(text)
        pickles = (
            base64.b64decode(body["data"]) for key, body in encoded.markers(tree) if key == encoded.PICKLE
        )
        if isinstance(tree, bool | None) or not any(map(redactor.finds, (text.encode(), *pickles))):
            return text
        marker, data = encoded.stored(text, encoded.length_of(tree))
        outbox.mkdir(parents=True, exist_ok=True)
        (outbox / (digest := encoded.digest_of(data))).write_bytes(data)
        done["objects"] = list({*done.get("objects", ()), digest})
        return marker

    if "result" in done:
        done["result"] = concealed(done["result"])
    if "parts" in done:
        done["parts"] = {path: concealed(text) for path, text in done["parts"].items()}


def _is_manifest(result: Any) -> bool:
    return isinstance(result, dict) and all(
        isinstance(result.get(key), str) and result[key] == value for key, value in _KIND.items()
    )


def _child(spec: Any, objects: dict[str, Path], *, outbox: Path) -> Done:
    if not isinstance(spec, dict) or encoded.marker_of(spec):
        raise values.BadValue("the Dispatch that the task returned has no spec")
    try:
        text, data = encoded.store_if_large(encoded.dumps(spec))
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
