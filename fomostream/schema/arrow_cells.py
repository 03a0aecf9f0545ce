"""Arrow's cells as Python's, whose dates end with the years 1 and 9999. Warehouses use both ends for "no date"."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def may_be_far(cells: pa.Array) -> bool:
    if not pa.types.is_temporal(cells.type):
        return pa.types.is_nested(cells.type)
    try:
        ticks = cells.view(pa.int64() if cells.type.bit_width == 64 else pa.int32())
        pa.array(pc.min_max(ticks).as_py().values(), ticks.type).view(cells.type).to_pylist()
    except (OverflowError, ValueError):
        return True
    return False


def to_python(cells: pa.Array | pa.ChunkedArray | pa.Table, far: Callable[[str], Any] = str) -> list[Any]:
    """A table gives a dict for each row. A date that Python cannot hold is what `far` makes of its ISO 8601."""
    try:
        return cells.to_pylist(maps_as_pydicts="lossy")
    except (OverflowError, ValueError):
        return [_cell(each, far) for each in (cells.to_struct_array() if isinstance(cells, pa.Table) else cells)]


def _cell(cell: pa.Scalar, far: Callable[[str], Any]) -> Any:
    try:
        return cell.as_py(maps_as_pydicts="lossy")
    except (OverflowError, ValueError):
        match cell:
            case pa.StructScalar():
                return {name: _cell(part, far) for name, part in cell.items()}
            case pa.MapScalar():
                return {_cell(entry[0], str): _cell(entry[1], far) for entry in cell.values}
            case pa.ListScalar():
                return [_cell(part, far) for part in cell.values]
            case pa.DictionaryScalar():
                return _cell(cell.value, far)
            case pa.DurationScalar():
                return cell.value * float(np.timedelta64(1, cell.type.unit) / np.timedelta64(1, "s"))
            case pa.TimestampScalar() | pa.Date32Scalar() | pa.Date64Scalar():
                instant = pa.array([cell]).to_numpy(zero_copy_only=False)[0]
                return far(str(instant) + "Z" * bool(getattr(cell.type, "tz", None)))
        raise
