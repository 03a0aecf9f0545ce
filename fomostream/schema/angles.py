"""Angles in degrees, such as a wind's direction, where 359 is next to 1."""

import re

import numpy as np

from fomostream.schema.cells import is_number

TURN = 360.0
ANGLE_NAME = re.compile(r"(?i:(^|[._ ])(wind_?)?(dir|direction|heading|azimuth|yaw|angle)($|[._ ]))|[a-z]Dir(ection)?$")
# Without such a name it takes this many crossings of the seam, and this many distinct values.
FEWEST_CROSSINGS, FEWEST_VALUES = 3, 16
# A step of over this share of a turn is a crossing.
LEAP = 0.85


def is_angle(name: str, cells: np.ndarray) -> bool:
    """Whether it keeps to one turn, and has the name of an angle or leaps from one end of that turn to the other."""
    numbers, is_named = cells[is_number(cells)], ANGLE_NAME.search(name)
    if len(numbers) < FEWEST_VALUES or not (is_named or numbers.max() > numbers.min() + LEAP * TURN):
        return False
    low, high = np.quantile(numbers, [0.005, 0.995], method="nearest")
    start = 0 if low >= 0 else -TURN / 2
    if low < start or high > start + TURN:
        return False
    if is_named:
        return bool(max(-low, high) > 2 * np.pi)
    steps, ends = np.abs(np.diff(numbers)) / TURN, numbers[(numbers >= start) & (numbers <= start + TURN)] - start
    crossings, halves = np.count_nonzero((steps > LEAP) & (steps <= 1)), np.count_nonzero(np.abs(steps - 0.5) < 0.15)
    # A machine that is off at 0 and on at about 350 has nothing just above 0.
    fills_turn = np.count_nonzero((ends > 0) & (ends < 0.1 * TURN)) and ends.max() > 0.97 * TURN
    return bool(crossings >= FEWEST_CROSSINGS + halves and fills_turn and len(np.unique(ends)) > FEWEST_VALUES)


def centred(cells: np.ndarray) -> np.ndarray:
    """Each angle within half a turn of their circular mean."""
    is_plain = np.abs(cells) <= TURN
    mean = np.angle(np.exp(1j * np.radians(cells[is_plain])).sum(), deg=True)
    return np.where(is_plain, cells - TURN * ((cells - mean) / TURN).round(), cells)
