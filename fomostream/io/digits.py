"""Our numbers as text, a column at a time."""

import math

import numpy as np
import orjson

SCORE_DIGITS, P_VALUE_DIGITS = 6, 4
# A band has at least as many digits as a score, and enough to give its width to WIDTH_DIGITS. 17 tell any floats apart.
WIDTH_DIGITS, ALL_DIGITS = 4, 17
# Fewer numbers than this are quicker one by one.
MANY = 64
# With more digits than this, scaling by a power of ten may change the last one.
SAFE_DIGITS = 11
LARGEST_EXPONENT = 290

_POWERS = np.array([float(10**power) for power in range(LARGEST_EXPONENT + ALL_DIGITS)])
_ENDINGS = {power: f"e{power:+03}" for power in range(-LARGEST_EXPONENT, LARGEST_EXPONENT + 1)}


def spell(values: np.ndarray, digits: int | np.ndarray, blank: str = "") -> list[str]:
    """Each as `f"{value:.{digits}g}"`, or as `blank` if it is not finite."""
    digits = np.broadcast_to(digits, values.shape)
    if len(values) < MANY:
        return _one_by_one(values, digits, blank)
    with np.errstate(all="ignore"):
        exponents = np.floor(np.log10(np.abs(values)))
        is_sure = (np.abs(exponents) <= LARGEST_EXPONENT) & (digits <= SAFE_DIGITS)
        exponents = np.where(is_sure, exponents, 0).astype(int)
        shifts = digits - 1 - exponents
        scaled = values * _POWERS[shifts.clip(0)] / _POWERS[(-shifts).clip(0)]
        whole, least = np.rint(scaled), _POWERS[digits - 1]
        # Near a tie, or a power of ten, only exact arithmetic can tell which way it goes.
        is_sure &= (np.abs(scaled - whole) < 0.499) & (np.abs(scaled) >= least) & (np.abs(whole) < 10 * least)
        has_exponent = (exponents < -4) | (shifts < 0)
        shown = np.where(is_sure, whole / np.where(has_exponent, least, _POWERS[shifts.clip(0)]), np.nan)
    # The shortest text that reads back as a rounded number is its digits.
    listed = orjson.dumps(shown, option=orjson.OPT_SERIALIZE_NUMPY).decode()[1:-1]
    texts = (listed if is_sure.all() else listed.replace("null", blank)).split(",")
    for row in np.flatnonzero(shown == np.rint(shown)).tolist():
        texts[row] = texts[row].removesuffix(".0")
    rows = np.flatnonzero(is_sure & has_exponent)
    for row, exponent in zip(rows.tolist(), exponents[rows].tolist(), strict=True):
        texts[row] += _ENDINGS[exponent]
    rows = np.flatnonzero(~is_sure & np.isfinite(values))
    for row, text in zip(rows.tolist(), _one_by_one(values[rows], digits[rows], blank), strict=True):
        texts[row] = text
    return texts


def spell_bands(bands: dict[str, np.ndarray], blank: str = "") -> list[list[str]]:
    """The expected, low and high values of each."""
    columns = []
    for band in bands.values():
        with np.errstate(all="ignore"):
            needed = WIDTH_DIGITS + np.ceil(np.log10(np.abs(band).max(axis=1) / (band[:, 2] - band[:, 1])))
        digits = np.nan_to_num(needed, nan=SCORE_DIGITS).clip(SCORE_DIGITS, ALL_DIGITS).astype(int)
        # A constant has no width, and reads best as it was written.
        digits[band[:, 1] == band[:, 2]] = 15
        columns += [spell(values, digits, blank) for values in band.T]
    return columns


def _one_by_one(values: np.ndarray, digits: np.ndarray, blank: str) -> list[str]:
    pairs = zip(values.tolist(), digits.tolist(), strict=True)
    return [f"{value:.{count}g}" if math.isfinite(value) else blank for value, count in pairs]
