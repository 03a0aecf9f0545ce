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
    # Of the last batch from Prometheus that was delivered.
    bookmark: dict[str, Any] | None = None
