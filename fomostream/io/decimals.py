"""A file's decimal mark. Only a cell like 1,234 or 1.234 needs it, with a unit or without."""

from fastnumbers import check_float

from fomostream.errors import InputError
from fomostream.schema import units
from fomostream.schema.numerals import decimal_marks, normalised, respelled

# Where these go before an amount, a comma groups thousands.
_POINT_CURRENCIES = ("$", "£", "¥", "₹")


def to_point(cell: str, decimal: str) -> str:
    """A number as Python spells it, a quantity with such a number, and any other cell as it is."""
    if check_float(text := respelled(normalised(cell), decimal)):
        return text
    if decimal == "," and (parts := units.split(cell.strip())):
        digits = parts[0].lstrip("+-")
        return text.replace(digits, respelled(digits, decimal), 1)
    return cell.strip()


def with_points(cells: list[str]) -> list[str]:
    """Of a file with decimal commas."""
    spelt = {cell: to_point(cell, ",") for cell in set(cells) if "." in cell or "," in cell}
    return list(map(spelt.get, cells, cells))


def has_mark(cells: list[str]) -> bool:
    text = "".join(cells)
    return "." in text or "," in text


def settle(cells: list[str], delimiter: str) -> str | None:
    """The decimal mark that a row shows, if it shows one. The first such row decides for the file."""
    readings = {cell: _marks(cell) for cell in map(str.strip, cells) if "." in cell or "," in cell}
    doubtful = next((cell for cell, points in readings.items() if points == ".," and "," in cell), None)
    shown = [*readings.values(), *[","] * bool(doubtful and delimiter == ";")]
    # A row may show both, as with a version number or a list. Then the delimiter says which is likelier.
    for point in ",." if delimiter == ";" else ".,":
        if point in shown:
            return point
    if doubtful:
        raise InputError(
            f"{doubtful!r} could have a decimal comma or grouped thousands. Pass --decimal ',' or --decimal '.'"
        )
    return None


def _marks(cell: str) -> str:
    marks = decimal_marks(parts[0] if (parts := units.split(cell)) else cell)
    return "." if marks == ".," and "," in cell and cell.lstrip("(-").startswith(_POINT_CURRENCIES) else marks
