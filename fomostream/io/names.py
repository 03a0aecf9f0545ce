"""Check the columns that flags name against those that the input has."""

from collections.abc import Collection

from fomostream.errors import InputError
from fomostream.stream.columns import is_listed, listing
from fomostream.stream.keyed import Streams

# JSON has no header, and a field may be optional. It gets this many records to turn up in.
PATIENCE_RECORDS = 200


def require_columns(streams: Streams, names: Collection[str], flags: Collection[str]) -> None:
    settings, routing = streams.settings, streams.routing
    named = {
        "--columns": settings.columns,
        "--ignore": settings.ignore,
        "--key": (routing.key,),
        "--feedback-column": (routing.feedback_column,),
    }
    for flag in flags:
        for column in named[flag]:
            if column and not any(is_listed(name, (column,)) for name in names):
                raise InputError(
                    f"{flag} names {column!r}, which is not a column. The columns are: {listing(names, 60)}"
                )


class NameCheck:
    """For JSON, whose names come to light record by record. Restored state has passed the check already."""

    def __init__(self) -> None:
        self.records = 0
        self.done = False

    def __call__(
        self, streams: Streams, names: Collection[str], new_records: int, keyless: bool, ended: bool = False
    ) -> None:
        self.done = self.done or (not self.records and bool(streams.engines))
        if self.done or not names:
            return
        if keyless and not self.records:
            require_columns(streams, names, ["--key"])
        self.records += new_records
        if ended or self.records >= PATIENCE_RECORDS:
            self.done = True
            require_columns(streams, names, ["--columns", "--ignore"])
