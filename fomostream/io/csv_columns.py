"""Clean CSV to columns, by Arrow. A number never becomes a Python string, and other text does so once."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.csv
from fastnumbers import try_array

from fomostream.schema.cells import LARGEST
from fomostream.schema.columns import filled

# Arrow would take over SIGTERM while it reads, and fail the batch.
pa.enable_signal_handlers(False)
# Its own allocator reserves a gigabyte, which counts against a limit on memory, and is slow to give any back.
pa.set_memory_pool(pa.system_memory_pool())

# These are missing to `cells.encode` too. Other such words only cost time.
_MISSING = ["", "NA", "N/A", "NaN", "nan", "null", "NULL", "None"]
_TEXT = pa.dictionary(pa.int32(), pa.binary())


class ColumnReader:
    """For one input. It tries for numbers in the columns that held only numbers the last time."""

    def __init__(self, delimiter: str, width: int) -> None:
        self._options = pyarrow.csv.ParseOptions(delimiter=delimiter, quote_char=False, ignore_empty_lines=False)
        self._is_numeric = [False] * width

    def read(self, data: bytes, as_text: Collection[int]) -> list[pa.Array] | None:
        """None if a row has too few or too many cells. Each is of numbers within LARGEST, or a dictionary of bytes."""
        if not any(self._is_numeric):
            first = data[: data.index(b"\n")].decode(errors="replace").split(self._options.delimiter)
            self._is_numeric = [_are_numbers(first[index : index + 1]) for index in range(len(self._is_numeric))]
        hoped = [is_numeric and index not in as_text for index, is_numeric in enumerate(self._is_numeric)]
        columns = self._read(data, hoped)
        if columns is None and any(hoped):
            columns = self._read(data, [False] * len(hoped))
        for index, column in enumerate(columns or ()):
            if column.type == _TEXT and index not in as_text:
                distinct = column.dictionary
                self._is_numeric[index] = _are_numbers(decoded(distinct[:1])) and _are_numbers(decoded(distinct))
        return columns

    def _read(self, data: bytes, as_numbers: list[bool]) -> list[pa.Array] | None:
        types = {str(index): pa.float64() if is_number else _TEXT for index, is_number in enumerate(as_numbers)}
        # One block, so that each column has one dictionary.
        reading = pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=list(types))
        converting = pyarrow.csv.ConvertOptions(column_types=types, null_values=_MISSING)
        try:
            table = pyarrow.csv.read_csv(pa.BufferReader(data), reading, self._options, converting)
        except pa.ArrowInvalid:
            return None
        columns = [column.chunk(0) for column in table.columns]
        return columns if all(column.type == _TEXT or _are_plain(column) for column in columns) else None


def decoded(cells: pa.BinaryArray) -> list[str]:
    """All at once, as lines: no cell of clean CSV has a line feed."""
    _, offsets, data = cells.buffers()
    ends = np.frombuffer(offsets, np.int32, len(cells) + 1)[1:]
    lines = np.insert(np.frombuffer(data or b"", np.uint8, ends[-1]), ends, ord("\n")).tobytes()
    return lines.decode(errors="surrogateescape").split("\n")[:-1]


def _are_numbers(cells: list[str]) -> bool:
    given = [cell for cell in cells if cell not in _MISSING]
    return bool((np.abs(try_array(given, on_fail=np.nan)) <= LARGEST).all())


def _are_plain(numbers: pa.Array) -> bool:
    return bool((np.abs(filled(numbers, 0, np.float64)) <= LARGEST).all())
