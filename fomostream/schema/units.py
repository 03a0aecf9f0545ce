"""A cell such as `950 ms`, `1.2 GiB` or `-$5K` as a number in its base unit, so that a column may change its unit.

The units are those that dashboards and loggers write, which are not a physicist's: `Mb` is a megabit and `K` a
thousand. The numbers are stored in state, so a unit's size must never change.
"""

import re
from functools import cache

from fastnumbers import try_float

from fomostream.schema.numerals import normalised, respelled

_SMALL = {"p": 1e-12, "n": 1e-9, "μ": 1e-6, "u": 1e-6, "m": 1e-3}
_LARGE = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_BINARY = {f"{letter}i": 1024.0**power for power, letter in enumerate("KMGTPE", 1)}
_SHORT = {"k": 1e3, "K": 1e3, "M": 1e6, "Mil": 1e6, "G": 1e9, "Bil": 1e9, "bn": 1e9, "T": 1e12, "Tri": 1e12}
_DURATIONS = {
    **{f"{prefix}{name}": size for prefix, size in _SMALL.items() for name in ("s", "sec")},
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["min", "mins", "minute", "minutes"], 60.0),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600.0),
    **dict.fromkeys(["d", "day", "days"], 86400.0),
    **dict.fromkeys(["week", "weeks"], 7 * 86400.0),
    **dict.fromkeys(["year", "years"], 365 * 86400.0),
}
_PHYSICAL = "W Wh VA VAr var V A Ah Hz J N Nm Pa bar Ω ohm S/cm Sv lm lx L l W/m2"
_DATA = "B b bit bits byte bytes Bps bps"
_COUNTED = "req reqs ops op io rd wr c p msg evt rec rows pkt packets requests events errors"
_AS_WRITTEN = (
    "% %H %RH ‰ ° °C °F oC oF degC degF C F deg rad dB dBm dBA ppm ppb rpm rps qps cps fps iops IOPS bpm lux psi "
    "volt volts amp amps ampere watt watts celsius "
    "mmHg inHg km/h mph kn m2 m3 ft mi lb lbs oz gal gpm cfm mg/L mg/l mg/m3 μg/m3 ug/m3 g/m3"
)
_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₽₩₺₪₴฿₿]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|kr|zł|Kč)"

_NUMERAL = r"(?:\d+(?:[.,'\u2019]\d+| \d{3})*|[.,]\d+)(?:[eE][+-]?\d+)?"
_QUANTITY = re.compile(rf"([+-]?)(?:({_CURRENCY}) ?([+-]?))?({_NUMERAL}) ?([^\d\s.,:/+-].{{0,19}})?")
_MONEY = re.compile(rf"(?:(\w+?) ?)??{_CURRENCY}")
_RATE = re.compile(r"(.+)/(?:s|sec|m|min|h|hr|d|day)")
# As Go and Prometheus write a duration, such as 1h5m30s. Only here is m a minute.
_COMPOUND = re.compile(r"(?:\d{1,9}[dhm] ?){1,3}\d{1,9}(?:\.\d+)?[hms]")
_COMPOUND_PART = re.compile(r"([\d.]+)(\w)")
# Seats, shifts, networks and part numbers. 250m may be metres, minutes or thousandths.
_NAME = re.compile(r"[1-9]\d?[^\W\dsVW]|[1-9]\d*[Am]|\d+[CFLNJbdl]|0\d+[A-Za-z]+")
# What a spreadsheet on Windows saves for these signs, which is not UTF-8.
_WINDOWS = {0xDC00 + sign.encode("cp1252")[0]: sign for sign in "°µ²³€£¥‰\xa0"}
_START = re.compile(rf"\(?[+\u2212-]?(?:[.,]?\d|{_CURRENCY}|[\udc80\udca3\udca5])")


def quantity(cell: str, decimal: str = ".") -> float | None:
    """None if it is anything else. `decimal` decides a numeral that can be read in two ways.

    >>> [quantity(cell) for cell in ("950 ms", "1,5 KiB", "-$2.5K", "1m30s", "5G")]
    [0.95, 1536.0, -2500.0, 90.0, None]
    """
    if not _START.match(cell):
        return None
    if _COMPOUND.fullmatch(cell):
        return sum(float(count) * _DURATIONS.get(unit, 60.0) for count, unit in _COMPOUND_PART.findall(cell))
    if not (parts := split(cell)) or (number := try_float(respelled(parts[0], decimal), on_fail=None)) is None:
        return None
    # Rounding makes 950 ms the very number that 0.95 s is.
    return number if parts[1] == 1 else float(f"{number * parts[1]:.15g}")


def split(cell: str) -> tuple[str, float] | None:
    """A quantity's numeral, with its sign, and the size of its unit."""
    if not _START.match(cell):
        return None
    text = cell if cell.isascii() else normalised(cell.translate(_WINDOWS))
    # Accountants put a loss in brackets.
    loss = text.startswith("(") and text.endswith(")") and re.search(_CURRENCY, text)
    if _NAME.fullmatch(text) or not (found := _QUANTITY.fullmatch(f"-{text[1:-1]}" if loss else text)):
        return None
    sign, currency, later_sign, numeral, unit = found.groups("")
    size = (_SHORT | {"": 1.0, "B": 1e9}).get(unit) if currency else size_of(unit)
    return None if size is None else (sign + later_sign + numeral, size)


def size_of(unit: str) -> float | None:
    """In its base unit. None if it is no unit. A rate keeps its own time: `kB/min` is so many bytes a minute."""
    if (size := _sizes().get(unit)) is not None:
        return size
    if money := _MONEY.fullmatch(unit):
        return _SHORT.get(money[1]) if money[1] else 1.0
    short, _, rest = unit.partition(" ")
    if short in _SHORT and (size := size_of(rest)):
        return _SHORT[short] * size
    rate = _RATE.fullmatch(unit)
    return _sizes().get(rate[1]) or _prefixed(_COUNTED, _LARGE).get(rate[1]) if rate else None


@cache
def _sizes() -> dict[str, float]:
    return {
        **_prefixed(_PHYSICAL, _SMALL | _LARGE),
        **_prefixed(_DATA, _LARGE | _BINARY | {"P": 1e15, "E": 1e18}),
        **_prefixed("pps", _LARGE),
        **dict.fromkeys([*_AS_WRITTEN.split(), "ops", "req", "m", "kg"], 1.0),
        **{"nm": 1e-9, "μm": 1e-6, "mm": 1e-3, "cm": 1e-2, "km": 1e3, "mg": 1e-6, "g": 1e-3, "t": 1e3, "hPa": 100.0},
        **_BINARY,
        **_SHORT,
        **_DURATIONS,
    }


def _prefixed(units: str, prefixes: dict[str, float]) -> dict[str, float]:
    return {prefix + unit: size for unit in units.split() for prefix, size in (prefixes | {"": 1.0}).items()}
