"""An input that is all there may be in any order: by tag, newest first, or none."""

import pickle
import sqlite3
from collections import Counter
from collections.abc import Iterator

from fomostream.errors import InputError
from fomostream.pivot.readings import Found, Reading
from fomostream.pivot.records import Pivot
from fomostream.schema.cells import MAX_COLUMNS

BATCH_READINGS = 16_384
# It is sorted if this share of any tag's readings would be late. A few late ones are counted, as on a stream.
DISORDERED = 0.25


class Sorter:
    """Holds the readings in a temporary database, so that memory does not grow with them. Close it."""

    def __init__(self, trial: Pivot) -> None:
        """`trial` is a blank one, which shows what would become of the readings in the order that they came in."""
        self.columns: dict[str, None] = {}
        self._trial, self._counts, self._disordered = trial, Counter[str](), Counter[str]()
        self._database = sqlite3.connect("")
        self._database.execute("create table readings (ms, reading)")

    @property
    def is_needed(self) -> bool:
        return any(count >= DISORDERED * self._counts[tag] for tag, count in self._disordered.items())

    def add(self, readings: list[Reading]) -> None:
        try:
            rows = ((each.ms, pickle.dumps(tuple(each))) for each in readings)
            self._database.executemany("insert into readings values (?, ?)", rows)
        except sqlite3.OperationalError as error:
            raise _no_room(error) from None
        for (key, tag), count in Counter((each.key, each.tag) for each in readings).items():
            *_, name = names = self._trial.columns(key, [tag])
            # Tags may be without number.
            if name in self._counts or len(self._counts) < MAX_COLUMNS:
                self._counts[name] += count
                self.columns |= dict.fromkeys(names)
        for made in self._trial.take(Found(readings, [], [])):
            self._disordered.update({tag: count for tag, count in made.disordered.items() if tag in self._counts})

    def batches(self) -> Iterator[Found]:
        try:
            rows = self._database.execute(f"select reading from readings order by {'ms, ' * self.is_needed}rowid")
            while part := rows.fetchmany(BATCH_READINGS):
                yield Found([Reading(*pickle.loads(blob)) for (blob,) in part], [], [])
        except sqlite3.OperationalError as error:
            raise _no_room(error) from None

    def close(self) -> None:
        self._database.close()


def _no_room(error: Exception) -> InputError:
    return InputError(f"cannot hold the readings in a temporary file: {error}. TMPDIR says where that is")
