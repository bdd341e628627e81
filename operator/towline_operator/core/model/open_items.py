"""The items of an open forEach. Only unfinished ones are kept, so memory does not grow with their number."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from towline.protocol.open_items import Item


@dataclass(slots=True, eq=False)
class OpenItems:
    """Stands in for the list of results: an unfinished item reads as None, and any other as empty."""

    total: int = 0  # on record
    accepted: int = 0  # with those that are being written
    batch: str | None = None  # the digest of the latest batch in the store
    unfinished: dict[int, Item] = field(default_factory=dict)  # in order
    _commits: deque[tuple[range, float]] = field(default_factory=deque)  # the items of each, and when

    def __len__(self) -> int:
        return self.total

    def __getitem__(self, index: int) -> str | None:
        return None if index in self.unfinished else ""

    def __setitem__(self, index: int, result: str) -> None:
        del self.unfinished[index]

    def __iter__(self) -> Iterator[str | None]:
        return map(self.__getitem__, range(self.total))

    @property
    def oldest(self) -> int:
        """All the items before this one have ended."""
        return next(iter(self.unfinished), self.total)

    def commit(self, items: list[Item], batch: str | None, now: float) -> None:
        self.unfinished.update(enumerate(items, self.total))
        self.total, self.batch = self.total + len(items), batch
        self._commits.append((range(self.total - len(items), self.total), now))

    def committed_at(self, index: int) -> float | None:
        """When an item became runnable, unless an earlier operator added it. Ask in ascending order."""
        while self._commits and self._commits[0][0].stop <= index:
            self._commits.popleft()
        return self._commits[0][1] if self._commits and index in self._commits[0][0] else None
