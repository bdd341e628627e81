"""Names for tasks, groups and pipelines that are the same each time a workflow is built."""

from collections import Counter
from collections.abc import Callable


class Names:
    def __init__(self, is_taken: Callable[[str], bool] = lambda name: False) -> None:
        self._is_taken = is_taken  # by a task that came from elsewhere
        self._taken: set[tuple[str, str]] = set()
        self._uses: Counter[tuple[str, str]] = Counter()

    def reserve(self, name: str) -> None:
        self._taken.add(("task", name))

    def take(self, wanted: str, kind: str = "task") -> str:
        """`wanted`, or else `wanted-2`, `wanted-3` and so on. Tasks and groups share their names."""
        name = wanted
        while (kind, name) in self._taken or (kind == "task" and self._is_taken(name)):
            self._uses[kind, wanted] += 1
            name = f"{wanted}-{self._uses[kind, wanted] + 1}"
        self._taken.add((kind, name))
        return name
