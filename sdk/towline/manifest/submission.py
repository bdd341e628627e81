"""All that one run needs: its Dispatch, its pools, and the objects that go to the store."""

import base64
import os
import re
import secrets
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from towline.data import archives, encoded
from towline.errors import InvalidWorkflow
from towline.graph import pack_tasks, store_url
from towline.manifest import writer
from towline.protocol import formats, limits, names
from towline.resources.problems import Invalid

Json = dict[str, Any]

TTL_ANNOTATION = f"{names.GROUP}/ttl-seconds"  # on a local run, so that listing need not read every spec

# The operator reads the whole Dispatch again at each change of its status, so a small one is quicker.
_PLAIN_TASKS_BYTES = 64 * limits.KIB
_INLINE_BYTES = 96 * limits.KIB
_MOST_UPLOADS = limits.INLINE_TASKS  # what `spec.uploads` holds
_PREFIX_LENGTH = 58  # with the suffix, a DNS label
_SUFFIX_LETTERS = "bcdfghjklmnpqrstvwxz2456789"  # no vowels, so no words


@dataclass(frozen=True)
class Target:
    """Where a workflow asks to be run. Options on the command line override it."""

    namespace: str | None = None
    context: str | None = None
    workers: int | None = None
    slots: int | None = None


@dataclass
class Submission:
    dispatch: Json
    pools: list[Json] = field(default_factory=list)
    uploads: dict[str, Path] = field(default_factory=dict)  # by digest
    target: Target = Target()
    standalone: bool = False  # the manifest is for kubectl, which cannot upload
    nodes: dict[str, Json] = field(default_factory=dict)  # for an open Dispatch: the specs of Nodes, by task
    given_directory: Path | None = None  # for the uploads, if they must outlast this object
    # For a retry: takes the earlier Run, and rewrites unchanged tasks to match what release 0.1 recorded.
    match_legacy_keys: Callable[[Any], None] | None = None
    keeps_name: bool = False  # the run gets exactly `metadata.name`; if that one exists, none is created
    must_be_new: bool = False  # with `keeps_name`: it is an error if that run exists
    templates: list["Submission"] = field(default_factory=list)  # of its file; each is the `dispatch` of one
    inherited_parameters: Json = field(default_factory=dict)  # those of the template that it names
    _urls: dict[Path, str] = field(default_factory=dict)

    @property
    def spec(self) -> Json:
        spec: Json = self.dispatch["spec"]
        return spec

    @property
    def inline_bytes(self) -> int:
        """The largest payload that goes into the spec. A larger one is uploaded."""
        return limits.INLINE_PAYLOAD_BYTES if self.standalone else _INLINE_BYTES

    def new_name(self) -> str:
        """Every submission is a new run, named as `generateName` would name it."""
        metadata = self.dispatch["metadata"]
        if self.keeps_name:
            return str(metadata["name"])
        prefix = f"{metadata['name']}-" if metadata.get("name") else str(metadata["generateName"])
        return prefix[:_PREFIX_LENGTH] + "".join(secrets.choice(_SUFFIX_LETTERS) for _ in range(5))

    @cached_property
    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="towline-")

    @property
    def directory(self) -> Path:
        """Where uploads wait until `close`."""
        return self.given_directory or Path(self._scratch.name)

    def close(self) -> None:
        for each in self.templates:
            each.close()
        if "_scratch" in vars(self):
            self._scratch.cleanup()

    def payload(self, data: bytes, kind: formats.Format) -> Json:
        """`data` as a Payload: inline if it is small, else an upload."""
        digest = encoded.digest_of(data)
        if len(data) <= self.inline_bytes:
            return {"digest": digest, "data": base64.b64encode(data).decode(), "version": kind.version}
        self.directory.mkdir(parents=True, exist_ok=True)
        self.uploads[digest] = self.directory / digest
        self.uploads[digest].write_bytes(data)
        return {"digest": digest, "version": kind.version}

    def upload(self, path: Path) -> str:
        """Send a file or a directory along, as it is now. Gives its URL, for `inputs`."""
        if (path := path.absolute()) not in self._urls:
            try:
                packed = archives.pack(path, self.directory)
                executable = "executable" in archives.marker(packed, path)[encoded.STORED]
            except (OSError, ValueError) as error:
                reason = getattr(error, "strerror", None) or error
                raise InvalidWorkflow(f"the input {path} cannot be sent: {reason}") from None
            self.uploads[packed.digest] = packed.path
            if len(self.uploads) > _MOST_UPLOADS:
                raise InvalidWorkflow(
                    f"a run has at most {_MOST_UPLOADS:,} input files; send their directory, or use a bucket"
                )
            directory = packed.format == archives.DIRECTORY
            self._urls[path] = store_url(
                packed.digest, packed.size, directory=directory, executable=executable
            )
        return self._urls[path]

    def checkable(self) -> tuple[Json, bytes | None]:
        """The arguments for `compile_graph`, with the tasks packed if they are too many for `spec.tasks`."""
        tasks = self.spec.get("tasks") if isinstance(self.spec, dict) else None
        if not isinstance(tasks, list) or len(tasks) <= limits.INLINE_TASKS:
            return self.spec, None
        if len(tasks) > limits.TASKS:
            text = (
                f"there are {len(tasks):,} tasks, and the limit is {limits.TASKS:,}; use forEach for the many"
            )
            raise Invalid([(("spec", "tasks"), text)])
        packed = pack_tasks(tasks)
        return self._with_packed({"digest": encoded.digest_of(packed)}), packed

    def check_size(self) -> None:
        """Raise `Invalid` if the spec is too large for etcd. Tasks do not count, since they can be packed."""
        if problem := limits.oversized(limits.stored_size(self._with_packed({})), limits.SPEC_BYTES):
            raise Invalid([(("spec",), problem)])

    def sendable_spec(self) -> Json:
        """The spec to submit now, with the caller's trace context."""
        chosen = "traceparent" in self.spec and "retryOf" not in self.spec  # a retry has the earlier run's
        context = None if chosen else _trace_context()
        return self.portable_spec() | ({"traceparent": context} if context else {})

    def portable_spec(self) -> Json:
        """The spec with a large graph packed, and the uploads listed."""
        spec, tasks = self.spec, self.spec.get("tasks", [])
        if len(encoded.dumps(tasks)) > _PLAIN_TASKS_BYTES:
            spec = self._with_packed(self.payload(pack_tasks(tasks), formats.PACKED_TASKS))
        uploads = sorted({*spec.get("uploads", ()), *self.uploads})  # a retry lists those of the earlier run
        return spec | ({"uploads": uploads} if uploads else {})

    def to_yaml(self) -> str:
        """The manifest for `kubectl apply`. Raises `InvalidWorkflow` if it would need uploads."""
        dispatch = self.dispatch | {"spec": self.portable_spec()}
        self.refuse_uploads("use submit()")
        return writer.dump(*self.pools, dispatch)

    def refuse_uploads(self, advice: str) -> None:
        if self._urls:
            raise InvalidWorkflow(f"a manifest cannot hold input files; {advice}, which uploads them")
        if self.uploads:
            raise InvalidWorkflow(
                f"the code, the graph or an argument is larger than the {self.inline_bytes >> 10} KiB "
                f"that a manifest can hold; {advice}, which uploads it"
            )

    def _with_packed(self, payload: Json) -> Json:
        return {key: value for key, value in self.spec.items() if key != "tasks"} | {"packedTasks": payload}

    def sendable_metadata(self) -> Json:
        """The labels and annotations, less what belongs to an earlier run that the file was saved from."""
        metadata = self.dispatch["metadata"]
        annotations = dict(metadata.get("annotations", {}))
        annotations.pop("kubectl.kubernetes.io/last-applied-configuration", None)
        annotations.pop(TTL_ANNOTATION, None)
        ours = (names.PARENT_UID_LABEL, names.FINISHED_LABEL)
        labels = {key: value for key, value in metadata.get("labels", {}).items() if key not in ours}
        return {key: value for key, value in (("labels", labels), ("annotations", annotations)) if value}


def _trace_context() -> str | None:
    """The context of the active span, or else `TRACEPARENT`.

    As the standard says, an invalid one is ignored.
    """
    if trace := sys.modules.get("opentelemetry.trace"):  # if it was never imported, no span is active
        span = trace.get_current_span().get_span_context()
        if span.is_valid:
            return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"
    given = os.environ.get("TRACEPARENT", "").strip()
    return given if names.parse_traceparent(given) else None


def name_stem(name: str) -> str:
    """A run's name without the suffix that `new_name` added."""
    return re.sub(f"-[{_SUFFIX_LETTERS}]{{5}}$", "", name)
