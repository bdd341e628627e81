"""The cache options that a run is started with."""

from collections.abc import Sequence
from dataclasses import dataclass

from towline.errors import InvalidWorkflow
from towline.graph import compile_graph
from towline.manifest.submission import Submission
from towline.resources.problems import Invalid


@dataclass(frozen=True)
class CacheOptions:
    """`--no-cache` and `--refresh`, which add to the workflow's own settings."""

    no_cache: bool = False
    refresh: Sequence[str] = ()

    def __post_init__(self) -> None:
        if isinstance(self.refresh, str):
            raise TypeError("refresh takes a list of names")

    def apply_to(self, submission: Submission) -> None:
        spec = submission.spec
        if self.no_cache:
            spec["noCache"] = True
        if not self.refresh:
            return
        spec["refresh"] = list(dict.fromkeys([*spec.get("refresh", ()), *self.refresh]))
        if "packedTasks" not in spec:  # packed tasks may be in the store, so the operator checks their names
            try:
                compile_graph(*submission.checkable())
            except Invalid as invalid:
                submission.close()
                raise InvalidWorkflow(str(invalid)) from None
