"""What a reader settles from the records that it has seen."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Dialect:
    """Written by a format and saved with the state, so that a resumed run reads as one that never stopped."""

    is_json: bool = False
    # Of our fields in the last JSON object. A line that is no object takes the same.
    prefix: str = ""
    delimiter: str | None = None
    decimal: str | None = None
    header: list[str] = field(default_factory=list)
    has_subheadings: bool = False
    # As in a CSV file's `Layout`.
    subheadings: list[list[str]] = field(default_factory=list)
    names: list[str] | None = None
    optional: int = 0
    # Whether the last row was under a header with other columns.
    in_other_table: bool = False
    # What `Totals` saves.
    totals: dict[str, Any] = field(default_factory=dict)
    # Of the last batch from Prometheus that was delivered.
    bookmark: dict[str, Any] | None = None
    # What a pivot held after the last of its batches that was delivered.
    half_made: dict[str, Any] = field(default_factory=dict)

    def settle_as(self, other: "Dialect") -> None:
        """Take all that a format writes. The rest comes with delivery."""
        vars(self).update(vars(other), bookmark=self.bookmark, half_made=self.half_made)

    def change_half_made(self, changes: dict[str, Any]) -> None:
        """None takes an entry away."""
        for name, entry in changes.items():
            if entry is None:
                self.half_made.pop(name, None)
            else:
                self.half_made[name] = entry
