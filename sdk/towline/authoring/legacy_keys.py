"""Lets a retry with new code reuse what release 0.1 recorded.

A record is found by a task's `call`, `version` and arguments, which that release wrote differently. So a task
whose code and arguments are unchanged is rewritten to the earlier form. Its code is compared with the earlier
run's source and bundle by the current rules, because that release's `version` missed some edits.
"""

import base64
import io
import re
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from towline.authoring.code import Call, Code, files_below
from towline.authoring.code_dependencies import CodeDependencies
from towline.authoring.extraction import Extractor
from towline.authoring.legacy_digests import Fingerprint
from towline.authoring.module_state import Change
from towline.capture.digests import Digest
from towline.capture.origins import import_path
from towline.data import values
from towline.errors import TowlineError
from towline.manifest.submission import Json, Submission
from towline.protocol import references

if TYPE_CHECKING:
    from towline.client.run import Run

_EARLIER_VERSION = re.compile(r"[0-9a-f]{24}")
_EARLIER_PICKLE = re.compile(r".*-([0-9a-f]{8})(-\d+)?")
_VALUES = ("args", "kwargs", "forEach", "env")


def match_legacy_keys(code: Code, submission: Submission, run: "Run[Any]") -> None:
    try:
        graph = run.graph
    except TowlineError:
        return  # it never had tasks
    earlier = {name: graph.vertex(graph.ids[name]).task.to_json() for name in graph.ids}
    versions = {task.get("version") or "" for task in earlier.values()}
    if any(re.fullmatch(r"[0-9a-f]{32}", each) for each in versions):
        earlier = {n: t for n, t in earlier.items() if _EARLIER_VERSION.fullmatch(t.get("version") or "")}
    if not earlier:
        return
    with tempfile.TemporaryDirectory(prefix="towline-") as directory, run.fetching() as fetch:
        if bundle := graph.spec.bundle:
            try:
                data = base64.b64decode(bundle.data) if bundle.data else fetch(bundle.digest).read_bytes()
                zipfile.ZipFile(io.BytesIO(data)).extractall(directory)
            except (TowlineError, OSError, zipfile.BadZipFile):
                return  # without the bundle, the code cannot be compared
        dependencies = CodeDependencies(files_below(Path(directory)), graph.spec.source or "")
        _KeyMatcher(code, submission, dependencies, fetch).apply(
            earlier, [s.to_json() for s in graph.spec.setup]
        )


class _KeyMatcher:
    def __init__(
        self, code: Code, submission: Submission, earlier: CodeDependencies, fetch: values.Fetch
    ) -> None:
        self._code, self._submission, self._earlier, self._fetch = code, submission, earlier, fetch
        self._is_unchanged = cache(self._compare)
        self._is_equal = cache(self._compare_values)
        self._now = earlier
        self._objects: set[str] = set()

    def apply(self, earlier: dict[str, Json], earlier_setup: list[Json]) -> None:
        spec, code = self._submission.spec, self._code
        steps = spec.get("setup", [])
        if len(steps) != len(earlier_setup):
            return
        of_setup = {call.name: call for call in code.setup.values()}
        pairs = [
            (new, old, of_setup.get(new.get("call"))) for new, old in zip(steps, earlier_setup, strict=True)
        ]
        pairs += [
            (t, earlier[t["name"]], code.tasks.get(t["name"]))
            for t in spec.get("tasks", ())
            if t["name"] in earlier
        ]
        extractor = Extractor()  # it gets the functions in the order of their calls, as the earlier one did
        for function in {id(c.capture.function): c.capture.function for _, _, c in pairs if c}.values():
            if not import_path(function):
                extractor.add(function)
        self._now = code.dependencies.with_source(extractor.source())
        if any(
            call and not self._is_unchanged(call, old.get("call") or "", "")
            for _, old, call in pairs[: len(steps)]
        ):
            return
        by_name: dict[str, list[tuple[Json, Json, Call]]] = defaultdict(list)
        for new, old, call in pairs:
            self._match_values(new, old)
            executor = new.get("executor", {}).get("use", "")
            # If the user set `version`, edits to the code do not count.
            is_pinned = "name" in new and new["name"] not in code.derived
            if call and old.get("call") and self._is_unchanged(call, old["call"], executor, is_pinned):
                by_name[old["call"]].append((new, old, call))
        for name, found in by_name.items():
            if self._rename(name, list(dict.fromkeys(call for _, _, call in found))):
                for new, old, _ in found:
                    new["call"] = name
                    if new.get("name") in code.derived and _EARLIER_VERSION.fullmatch(
                        old.get("version") or ""
                    ):
                        new["version"] = old["version"]
        if code.functions:
            spec["functions"] = code.functions
        if self._objects:
            spec["uploads"] = sorted({*spec.get("uploads", ()), *self._objects})

    def _compare(self, call: Call, name: str, executor: str, is_pinned: bool = False) -> bool:
        function, code = call.capture.function, self._code
        # Workers of that release saw each module as imported, so their results do not hold for a variable
        # that the program has changed.
        for each in call.capture.own_variables:
            is_private = each.owner is getattr(function, "__globals__", None) and not import_path(function)
            if each.change is Change.CERTAIN and not is_private and not _holds_code(each.value):
                return False
        as_source = False
        if path := import_path(function):
            is_same = name == ":".join(path)
        elif match := _EARLIER_PICKLE.fullmatch(name):
            is_same = Fingerprint(function).digest[:8] == match[1] and code.is_current(call)
        else:
            is_same = as_source = name == getattr(function, "__name__", None) and (
                not call.is_pickled or code.is_current(call)
            )
        return is_same and (
            is_pinned
            or code.digest(call, self._earlier, executor, as_source=as_source)
            == code.digest(call, self._now, executor, as_source=as_source)
        )

    def _rename(self, name: str, calls: list[Call]) -> bool:
        """Make `name` stand for these calls of one function, whose arguments hold different code."""
        code = self._code
        if all(call.name == name for call in calls):
            return True
        if any(other.name == name and other not in calls for other in code.tasks.values()):
            return False
        capture = calls[0].capture
        if len(calls) > 1:
            if not all(map(code.is_current, calls)):
                return False
            capture = code.new_call(
                capture.function, [each for call in calls for each in call.others]
            ).capture
        code.functions[name] = code.functions[code.pickle(capture)]
        return True

    def _match_values(self, new: Json, old: Json) -> None:
        for field in _VALUES:
            if field in new and field in old and self._matches(new[field], old[field]):
                new[field] = old[field]
        if new.get("keywordOrder") == list(old.get("kwargs", ())):
            del new["keywordOrder"]  # only a local run has them out of order, and there they stay so

    def _matches(self, new: Any, old: Any) -> bool:
        if references.key_of(new) == "$value" == references.key_of(old):
            return new == old or self._is_equal(new["$value"], old["$value"])
        if isinstance(new, dict) and isinstance(old, dict):
            return new.keys() == old.keys() and all(self._matches(new[key], old[key]) for key in new)
        if isinstance(new, list) and isinstance(old, list):
            return len(new) == len(old) and all(map(self._matches, new, old))
        return type(new) is type(old) and bool(new == old)

    def _compare_values(self, new: str, old: str) -> bool:
        """Whether two encoded values are equal.

        One that holds code is not, since loading it gives the current code.
        """
        fetched: set[str] = set()

        def fetch(digest: str) -> Path:
            fetched.add(digest)
            return self._fetch(digest)

        uploads: Callable[[str], Path] = self._submission.uploads.__getitem__
        try:
            now, before = Digest(values.decode(new, uploads)), Digest(values.decode(old, fetch))
        except Exception:  # unpickling can raise anything
            return False
        if now.text != before.text or now.classes or now.functions:
            return False
        self._objects |= fetched
        return True


def _holds_code(value: Any) -> bool:
    """Whether a value is a container of importable code, such as a registry that imports fill."""
    digest = Digest(value)
    return bool(digest.imported) and not callable(value) and not (digest.functions or digest.classes)
