"""Clean CSV as a batch, a column at a time. It gives the same bits as reading each row's cells does."""

from functools import partial

import numpy as np

from fomostream.errors import InputError
from fomostream.io import decimals
from fomostream.io.csv_columns import ColumnReader, Texts
from fomostream.schema.cells import Records, encode
from fomostream.schema.keys import read_keys
from fomostream.stream.batch import Batch

# Keys come back in every batch, so their codes are kept, up to about this many characters. Each key counts 32 more.
MEMO_CHARACTERS = 2**23


class CleanReader:
    """For one input, whose key has these columns."""

    def __init__(self, names: list[str], delimiter: str, key_columns: dict[str, int]) -> None:
        self.names, self.delimiter, self.key_columns = tuple(names), delimiter, key_columns
        self._columns = ColumnReader(delimiter, len(names))
        self._key_cells = _Memo()

    def read(self, data: bytes, texts: list[str], decimal: str | None) -> tuple[Batch, str | None] | None:
        """The batch and its decimal mark, or None if a row needs a closer look. `texts` are the lines of `data`."""
        try:
            decimal = decimal or decimals.settle(texts[0].split(self.delimiter), self.delimiter)
            if decimal is None and self._shows_decimal(data, texts):
                return None
        except InputError:
            return None
        as_text = range(len(self.names)) if decimal == "," else self.key_columns.values()
        if (columns := self._columns.read(data, as_text)) is None:
            return None
        values, labels = np.empty((len(columns), len(texts))), dict[float, str]()
        for index, column in enumerate(columns):
            if isinstance(column, Texts):
                cells = decimals.with_points(column.cells()) if decimal == "," else column.cells()
                distinct = self._key_cells.encode(cells) if index in self.key_columns.values() else _encode(cells)
                labels |= distinct.labels
                column = distinct.values[:, 0][column.indexes]
            values[index] = column
        for row in np.flatnonzero(np.isnan(values[0])).tolist():
            if not texts[row].replace(self.delimiter, "").strip():
                return None
        parts = {name: part for name, index in self.key_columns.items() if isinstance(part := columns[index], Texts)}
        keys = _read_keys(parts, rejected := dict[int, str]())
        return Batch(Records(self.names, values.T.copy(), labels), keys, rejected), decimal

    def _shows_decimal(self, data: bytes, texts: list[str]) -> bool:
        if b"." not in data and (self.delimiter == "," or b"," not in data):
            return False
        return bool(decimals.settle(list(set(self.delimiter.join(texts).split(self.delimiter))), self.delimiter))


class _Memo:
    """Encodes a cell once, which for text takes longer than all else that its row needs."""

    def __init__(self) -> None:
        self._codes: dict[str, float] = {}
        self._labels: dict[float, str] = {}
        self._room = MEMO_CHARACTERS

    def encode(self, cells: list[str]) -> Records:
        if self._room < 0:
            self._codes, self._labels, self._room = {}, {}, MEMO_CHARACTERS
        if new := [cell for cell in cells if cell not in self._codes]:
            found = _encode(new)
            self._codes.update(zip(new, found.values[:, 0].tolist(), strict=True))
            self._labels |= found.labels
            self._room -= sum(map(len, new)) + 32 * len(new)
        codes = list(map(self._codes.__getitem__, cells))
        labels = {code: self._labels[code] for code in codes if code in self._labels}
        return Records(("",), np.array(codes)[:, None], labels)


def _encode(cells: list[str]) -> Records:
    return encode([""], cells, len(cells), partial(decimals.to_point, decimal="."))


def _read_keys(parts: dict[str, Texts], rejected: dict[int, str]) -> list[str] | None:
    """Each distinct key is spelt once."""
    if not parts:
        return None
    first, *others = parts.values()
    indexes = first.indexes.astype(np.int64)
    for other in others:
        indexes = np.unique(indexes * len(indexes) + other.indexes, return_inverse=True)[1]
    examples = np.empty(indexes.max() + 1, np.intp)
    examples[indexes] = np.arange(len(indexes))
    cells = {name: map(str.strip, _taken(part.cells(), part.indexes[examples])) for name, part in parts.items()}
    keys = read_keys(cells, causes := dict[int, str]())
    for row in np.flatnonzero(np.isin(indexes, list(causes))).tolist() if causes else ():
        rejected[row] = causes[indexes[row]]
    return _taken(keys, indexes)


def _taken(texts: list[str], indexes: np.ndarray) -> list[str]:
    return np.array(texts, object)[indexes].tolist()
