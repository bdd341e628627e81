"""The calls that earlier programs made under one name. They are kept on disk, since they may be millions."""

import sqlite3
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec

from towline.client.late_requests import retry_while_unreachable
from towline.client.run import Run
from towline.errors import DamagedData
from towline.protocol import open_items
from towline.protocol.open_items import Outcome

_SCHEMA = """
CREATE TABLE calls (key TEXT PRIMARY KEY, run INTEGER, item INTEGER) WITHOUT ROWID;
CREATE TABLE outcomes (run INTEGER, item INTEGER, outcome BLOB, PRIMARY KEY (run, item)) WITHOUT ROWID;
CREATE TABLE counts (digest TEXT PRIMARY KEY, count INTEGER) WITHOUT ROWID;
"""


class CallHistory:
    """For one task. Runs are numbered, oldest first. The caller lets one thread in at a time."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)  # a file that goes when it is closed
        self._db.executescript(_SCHEMA)
        weakref.finalize(self, self._db.close).atexit = False

    def key_for(self, digest: str) -> str:
        """The key of this program's next call with this digest."""
        found = self._db.execute("SELECT count FROM counts WHERE digest = ?", (digest,)).fetchone()
        count = found[0] + 1 if found else 1
        self._db.execute("REPLACE INTO counts VALUES (?, ?)", (digest, count))
        return f"{digest}/{count}"

    def read(self, number: int, run: Run[Any], batch: str | None, segment: str | None) -> None:
        for outcomes in segments(run, segment, None, {}):
            self.add_outcomes(number, outcomes.records.items())
        while batch:
            found = _read(run, batch, open_items.read_batch)
            # Of a call that was cancelled and made again, the later item counts.
            self._db.executemany(
                "INSERT INTO calls VALUES (?, ?, ?) ON CONFLICT (key) DO UPDATE "
                "SET run = excluded.run, item = excluded.item "
                "WHERE (excluded.run, excluded.item) > (run, item)",
                ((item.key, number, index) for index, item in enumerate(found.items, found.start)),
            )
            batch = found.previous

    def add_outcomes(self, number: int, outcomes: Iterable[tuple[int, Outcome]]) -> None:
        self._db.executemany(
            "REPLACE INTO outcomes VALUES (?, ?, ?)",
            ((number, i, open_items.encode(each)) for i, each in outcomes if each.phase in open_items.ENDED),
        )

    def find(self, key: str) -> tuple[int, int, Outcome | None] | None:
        """The run and the index of a call, with its outcome if it has one."""
        query = "SELECT run, item, outcome FROM calls LEFT JOIN outcomes USING (run, item) WHERE key = ?"
        if (row := self._db.execute(query, (key,)).fetchone()) is None:
            return None
        return row[0], row[1], row[2] and msgspec.json.decode(row[2], type=Outcome)

    def count_outcomes(self, number: int) -> int:
        return int(self._db.execute("SELECT count(*) FROM outcomes WHERE run = ?", (number,)).fetchone()[0])


def segments(
    run: Run[Any], newest: str | None, known: str | None, given: Mapping[str, msgspec.Raw]
) -> Iterator[open_items.Outcomes]:
    """Newest first, back to the one that is `known`. Those that are not `given` come from the store."""
    while newest and newest != known:
        if newest in given:
            outcomes = open_items.read_outcomes(given[newest])
        else:
            outcomes = _read(run, newest, open_items.read_outcomes)
        yield outcomes
        newest = outcomes.previous


def _read(run: Run[Any], digest: str, parse: Callable[[bytes], Any]) -> Any:
    with run.fetching() as fetch:
        try:
            return parse(retry_while_unreachable(run, lambda: fetch(digest)).read_bytes())
        except ValueError as error:
            raise DamagedData(f"the object {digest} of {run.name} cannot be read: {error}") from None
