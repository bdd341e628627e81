"""Names for tasks, groups and pipelines that are the same each time a workflow is built."""

from collections import Counter


class Names:
    def __init__(self) -> None:
        self._taken: set[tuple[str, str]] = set()
        self._uses: Counter[tuple[str, str]] = Counter()

    def reserve(self, name: str) -> None:
        self._taken.add(("task", name))

    def take(self, wanted: str, kind: str = "task") -> str:
        """`wanted`, or else `wanted-2`, `wanted-3` and so on. Tasks and groups share their names."""
        name = wanted
        while (kind, name) in self._taken:
            self._uses[kind, wanted] += 1
            name = f"{wanted}-{self._uses[kind, wanted] + 1}"
        self._taken.add((kind, name))
        return name
