"""Clean CSV as a batch, a column at a time. It gives the same bits as reading each row's cells does."""

from functools import partial

import numpy as np
import pyarrow as pa

from fomostream.errors import InputError
from fomostream.io import decimals
from fomostream.io.csv_columns import ColumnReader, decoded
from fomostream.schema.cells import Records, encode
from fomostream.schema.columns import encode_column, encode_texts, filled, side_by_side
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
        parts = [self._encode(index, column, decimal) for index, column in enumerate(columns)]
        records = side_by_side(self.names, parts, len(texts))
        for row in np.flatnonzero(np.isnan(records.values[:, 0])).tolist():
            if not texts[row].replace(self.delimiter, "").strip():
                return None
        keys = _read_keys({name: columns[at] for name, at in self.key_columns.items()}, rejected := dict[int, str]())
        return Batch(records, keys, rejected), decimal

    def _encode(self, index: int, column: pa.Array, decimal: str | None) -> Records:
        def read(distinct: pa.Array) -> Records:
            cells = decimals.with_points(decoded(distinct)) if decimal == "," else decoded(distinct)
            return self._key_cells.encode(cells) if index in self.key_columns.values() else _encode(cells)

        return encode_texts(column, read) if pa.types.is_dictionary(column.type) else encode_column(column)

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


def _read_keys(parts: dict[str, pa.DictionaryArray], rejected: dict[int, str]) -> list[str] | None:
    """Each distinct key is spelt once."""
    if not parts:
        return None
    places = {name: filled(part.indices, -1, np.int32) for name, part in parts.items()}
    first, *others = places.values()
    indexes = first.astype(np.int64)
    for other in others:
        indexes = np.unique(indexes * len(indexes) + other, return_inverse=True)[1]
    examples = np.empty(indexes.max() + 1, np.intp)
    examples[indexes] = np.arange(len(indexes))
    cells = {name: map(str.strip, _taken(decoded(parts[name].dictionary), places[name][examples])) for name in parts}
    keys = read_keys(cells, causes := dict[int, str]())
    for row in np.flatnonzero(np.isin(indexes, list(causes))).tolist() if causes else ():
        rejected[row] = causes[indexes[row]]
    return _taken(keys, indexes)


def _taken(texts: list[str], indexes: np.ndarray) -> list[str]:
    return np.array(texts, object)[indexes].tolist()
