"""A stream's recent records, raw and in order, each with its standing. The context is a subset of them."""

from enum import IntEnum

import numpy as np

from fomostream.stream.cells import MAX_COLUMNS, Records, is_text


class Standing(IntEnum):
    """Stored in state: never renumber."""

    WAITING = 0  # too recent to tell whether it begins an episode
    ADMITTED = 1  # joins the context at the next refresh
    CONTEXT = 2
    QUARANTINED = 3  # in an episode, which may yet prove to be the new normal
    EXCLUDED = 4


class History:
    """`MARKS` are positions in it."""

    ARRAYS = ("values", "scores", "p_values", "standing")
    MARKS = ("fitted", "reviewed", "next_review", "regime_start")

    def __init__(self, fitted: int = 0, reviewed: int = 0, next_review: int = 0, regime_start: int = 0) -> None:
        # The context was made from the rows before `fitted`, which is 0 in warm-up.
        # The rows before `reviewed` have their p-values.
        self.fitted, self.reviewed, self.next_review, self.regime_start = fitted, reviewed, next_review, regime_start
        self.names: dict[str, int] = {}
        self.labels: dict[float, str] = {}
        self.size = 0
        # These have room for more than `size` rows.
        self.values = np.empty((0, 0))
        self.scores = np.empty(0)
        self.p_values = np.empty(0)
        self.standing = np.empty(0, np.int8)
        self._in_order: tuple[str, ...] = ()

    @property
    def rows(self) -> np.ndarray:
        return self.values[: self.size]

    def align(self, records: Records) -> np.ndarray:
        """The records' values in this history's columns. Columns that it lacks are left out."""
        if records.names == self._in_order:
            return records.values
        aligned = np.full((len(records.values), len(self.names)), np.nan)
        sources = [index for index, name in enumerate(records.names) if name in self.names]
        aligned[:, [self.names[records.names[index]] for index in sources]] = records.values[:, sources]
        return aligned

    def append(self, records: Records, scores: np.ndarray | float) -> None:
        if records.names != self._in_order:
            self.add_columns(records)
        start, stop = self.size, self.size + len(records.values)
        if stop > len(self.scores):
            self._rearrange(np.arange(self.size), stop + stop // 2)
        self.values[start:stop] = values = self.align(records)
        self.scores[start:stop] = scores
        self.size = stop
        if records.labels:
            self.labels |= {code: records.labels[code] for code in np.unique(values[is_text(values)]).tolist()}

    def where(self, standing: Standing) -> np.ndarray:
        return np.flatnonzero(self.standing[: self.size] == standing)

    def slide(self, context_size: int) -> None:
        """Move the admitted rows into the context and its oldest rows out, and drop what is no longer needed."""
        self.standing[self.where(Standing.ADMITTED)] = Standing.CONTEXT
        self.standing[self.where(Standing.CONTEXT)[:-context_size]] = Standing.EXCLUDED
        keep = np.arange(self.size) >= self.where(Standing.CONTEXT)[0]
        keep[self.where(Standing.QUARANTINED)] = True
        # Excluded rows amid the context keep its time true, so they stay, up to a limit.
        keep[self.where(Standing.EXCLUDED)[:-context_size]] = False
        self.regime_start, self.fitted = int(keep[: self.regime_start].sum()), int(keep.sum())
        self._rearrange(np.flatnonzero(keep), self.fitted)
        if self.labels:
            self.labels = {code: self.labels[code] for code in np.unique(self.values[is_text(self.values)]).tolist()}

    def name_columns(self, names: list[str]) -> None:
        self.names = {name: index for index, name in enumerate(names)}
        self._in_order = tuple(names)

    def add_columns(self, records: Records) -> None:
        """In the order in which they first hold a value, which does not depend on how the records were batched."""
        new = [index for index, name in enumerate(records.names) if name not in self.names]
        if not new:
            return
        present = ~np.isnan(records.values[:, new])
        first = [
            (rows.argmax(), records.names[index]) for index, rows in zip(new, present.T, strict=True) if rows.any()
        ]
        # The first batch sets the order, so that batches like it need no rearranging.
        added = [name for _, name in (sorted(first) if self.names else first)][: MAX_COLUMNS - len(self.names)]
        if added:
            self.name_columns([*self.names, *added])
            self.values = np.pad(self.values, ((0, 0), (0, len(added))), constant_values=np.nan)

    def _rearrange(self, rows: np.ndarray, room: int) -> None:
        def moved(array: np.ndarray, blank: float) -> np.ndarray:
            result = np.empty((room, *array.shape[1:]), array.dtype)
            array.take(rows, axis=0, out=result[: len(rows)], mode="clip")
            result[len(rows) :] = blank
            return result

        self.values, self.scores = moved(self.values, np.nan), moved(self.scores, 0)
        self.p_values, self.standing = moved(self.p_values, 1), moved(self.standing, Standing.WAITING)
        self.size = len(rows)
