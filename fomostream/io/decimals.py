"""Numbers with decimal commas or grouped thousands. Only a cell like 1,234 or 1.234 needs the file's convention."""

import re
import unicodedata

from fastnumbers import check_float

from fomostream.errors import InputError

_GROUPED = {
    point: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{3}})+(?:[{point}]\d+)?")
    for point, group in (".,", ",.")
}
_DECIMAL = {point: re.compile(rf"[+-]?\d*[{point}]\d+(?:[eE][+-]?\d+)?") for point in ".,"}
_NOT_OF_A_NUMBER = {point: re.compile(rf"[^-+\d{point}]") for point in ".,"}


def to_point(cell: str, decimal: str) -> str:
    """A number as Python spells it, and any other cell as it is."""
    text = unicodedata.normalize("NFKC", cell).strip().replace("\u2212", "-")
    for point in (decimal, "." if decimal == "," else ","):
        if _GROUPED[point].fullmatch(text):
            return _NOT_OF_A_NUMBER[point].sub("", text).replace(",", ".")
        if _DECIMAL[point].fullmatch(text):
            return text.replace(",", ".")
    return text if check_float(text) else cell.strip()


def has_mark(cells: list[str]) -> bool:
    text = "".join(cells)
    return "." in text or "," in text


def settle(cells: list[str], delimiter: str) -> str | None:
    """The decimal mark that a row shows, if it shows one. The first such row decides for the file."""
    if not has_mark(cells):
        return None
    readings = {
        cell: "".join(point for point in ".," if _DECIMAL[point].fullmatch(cell) or _GROUPED[point].fullmatch(cell))
        for cell in map(str.strip, cells)
    }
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
