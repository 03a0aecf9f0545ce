"""Bring what an earlier release saved up to today's format."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from fomostream.schema.keys import as_key
from fomostream.signals.matching import MATCHES
from fomostream.state.container import Arrays
from fomostream.stream.reservoir import Status

# Format 1 told the rows of the context from those that would join it at the next refresh.
IN_CONTEXT_1 = 2


def from_format_1(entries: list[dict[str, Any]], arrays: Arrays) -> Iterator[tuple[dict[str, Any], Arrays]]:
    """Each key had tensors of its own. "7.0" becomes "7", unless both were there: then it is kept, but not used."""
    by_index: dict[int, Arrays] = defaultdict(dict)
    for full_name, array in arrays.items():
        index, name = full_name.split(".")
        by_index[int(index)][name] = array
    taken = {entry["key"] for entry in entries}
    for position, entry in enumerate(entries):
        if (key := as_key(entry["key"])) not in taken:
            taken.add(key)
            entry = entry | {"key": key}
        yield _stream_from_format_1(entry, by_index[position])


def _stream_from_format_1(entry: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """Every row and verdict is kept. Scores are of another model, so the context's rows are scored again.

    Its stamps were stored without their dates, so the calendar is learned from new records alone.
    """
    marks, standing, p_values = entry["marks"], arrays["standing"], arrays["p_values"].copy()
    size, fitted = len(standing), marks["reviewed"] if marks["fitted"] else 0
    if fitted:
        # These had no p-value yet.
        p_values[fitted:] = np.nan
    upgraded = {
        "logits": np.full(size, np.nan),
        "p_values": p_values,
        "matches": np.full((size, MATCHES), np.nan, np.float32),
        "status": np.where(standing == IN_CONTEXT_1, Status.ADMITTED, standing).astype(np.int8),
    }
    marks = {"next_refresh": marks["next_review"], "fitted": fitted}
    return entry | {"marks": marks, "model": None, "timing": {}, "newcomers": {}, "huge": []}, arrays | upgraded
