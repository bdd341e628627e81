"""The version of each format that is stored or sent. `docs/compatibility.md` has the rule for raising one."""

from typing import NamedTuple

from towline.errors import NewerFormat


class Format(NamedTuple):
    name: str
    version: int  # the one that is written; it and all before it are read

    def check(self, found: object) -> None:
        """Raises `NewerFormat`, or `ValueError` if `found` is no version at all."""
        if type(found) is not int or found < 1:
            raise ValueError(f"{self.name} has no valid version")
        if found > self.version:
            raise NewerFormat(
                f"{self.name} has format {found}, and this Towline reads up to {self.version}; upgrade it"
            )


ARCHIVE = Format("the archive of Nodes", 1)
BATCH = Format("a batch of items", 1)
BUNDLE = Format("the code bundle", 1)
CACHE_ENTRY = Format("the cache entry", 1)
COUNTERS = Format("the record of counters", 1)
DATABASE = Format("the database of local runs", 1)
PACKED_TASKS = Format("the packed graph", 1)
RESOURCES = Format("the database of local templates and schedules", 1)
SEGMENT = Format("a segment of items' records", 1)
STORE = Format("the store", 1)
TEMPLATES = Format("the record of a run's templates", 1)
