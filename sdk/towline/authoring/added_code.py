"""Sends the user's modules that a run turns out to need after its code bundle has been uploaded."""

from collections.abc import Container, Mapping
from pathlib import Path

from towline.authoring.bundle import Bundle
from towline.capture import added_modules
from towline.capture.definitions import Pickled
from towline.manifest import literals
from towline.manifest.submission import Submission


class AddedModules:
    def __init__(self) -> None:
        self._bundle = Bundle()
        self._seen: set[str] = set()
        self._count = 0

    @property
    def files(self) -> Mapping[str, Path]:
        return self._bundle.files

    def add(self, wanted: set[str], needed: set[str]) -> None:
        if new := (wanted | needed) - self._seen:
            self._bundle.add_modules(new & needed, required=True)
            self._bundle.add_modules(new)
            self._seen |= new

    def take_change(self) -> bool:
        """Whether files have been added since the last call."""
        before, self._count = self._count, len(self.files)
        return before != self._count

    def encode(self, submission: Submission, bundled: Container[str] = ()) -> str:
        """A value whose loading makes the modules importable. Empty if they are all `bundled`."""
        if all(name in bundled for name in self.files):
            return ""
        archive = Pickled(added_modules.add, self._bundle.archive(), holds_bytecode=False)
        return literals.encode(archive, submission)
