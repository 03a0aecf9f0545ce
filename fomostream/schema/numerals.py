"""Numbers with decimal commas or grouped thousands. Only one like 1,234 or 1.234 can be read in two ways."""

import re
import unicodedata

_GROUPED = {
    point: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{3}})+(?:[{point}]\d+)?")
    for point, group in (".,", ",.")
}
_DECIMAL = {point: re.compile(rf"[+-]?\d*[{point}]\d+(?:[eE][+-]?\d+)?") for point in ".,"}
_NOT_OF_A_NUMBER = {point: re.compile(rf"[^-+\d{point}]") for point in ".,"}


def normalised(cell: str) -> str:
    """With plain spaces, digits and minus signs."""
    return unicodedata.normalize("NFKC", cell).strip().replace("\u2212", "-")


def decimal_marks(text: str) -> str:
    """Those with which it is a number: either, both or none."""
    return "".join(point for point in ".," if _DECIMAL[point].fullmatch(text) or _GROUPED[point].fullmatch(text))


def respelled(text: str, decimal: str) -> str:
    """A number as Python spells it, and other text as it is. `decimal` decides only where both marks are possible."""
    for point in (decimal, "." if decimal == "," else ","):
        if _GROUPED[point].fullmatch(text):
            return _NOT_OF_A_NUMBER[point].sub("", text).replace(",", ".")
        if _DECIMAL[point].fullmatch(text):
            return text.replace(",", ".")
    return text
