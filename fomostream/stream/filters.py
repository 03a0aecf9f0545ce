"""Causal filters that follow each numeric column from record to record, compiled."""

import math
from typing import Any

import numpy as np

from fomostream.model.kernels.compiler import compiled
from fomostream.stream.cells import LARGEST

# How much of each new value a moving average takes in.
QUICK, SMOOTH, ROUGH = 1 / 3, 1 / 10, 1 / 20
# An alarm counts this many logits for each unit by which a watched statistic is out of its band.
ALARM_GAIN = 4.0

# Where a column's features go, or -1 for one that it does not have. A surprise is the value less its prediction from
# the last few, and a season is the value less that of a period earlier, averaged.
SLOTS = ("level_slot", "surprise_slot", "smooth_slot", "season_slot", "missing_slot")
# One entry for each numeric column.
TRACK = np.dtype(
    [
        ("source", np.int64),
        ("centre", np.float64),
        ("reach", np.float64),  # values further than this from the centre are clipped before they are averaged
        ("weights", np.float64, 3),  # of the predictors of the next value
        ("limit", np.float64),  # a value further than this from its prediction is a spike, or a jump if it stays
        ("period", np.int64),
        *((slot, np.int64) for slot in SLOTS),
        ("smooth_band", np.float64, 3),  # low, high, and the unit in which an excess is measured
        ("rough_band", np.float64, 3),
    ]
)
# One such entry, whose fields compiled code reads as attributes.
Track = Any
# A column's state. All but ROUGHNESS and STRAYED are relative to its centre.
LAST, BEFORE_LAST, QUICK_MEAN, SMOOTH_MEAN, ROUGHNESS, STRAYED, SEASON, OTHER_SEASON = range(8)
# What `follow` can trace for each cell.
VALUE, PREDICTORS, TRACED_SMOOTH, TRACED_ROUGHNESS, DRIFT_ALARM, NOISE_ALARM, TRACE = 0, slice(1, 4), 4, 5, 6, 7, 8


@compiled
def follow(
    tracks: np.ndarray,
    temporal: bool,
    width: int,
    state: np.ndarray,
    past: np.ndarray,
    rows: np.ndarray,
    trace: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For `rows`, which follow `past`: features, which rows have a first-time gap, alarms, and the state after.

    `trace` is filled in: it is (rows, columns, TRACE), or has no rows if it is not wanted.
    """
    features, novel, alarms = np.zeros((len(rows), width)), np.zeros(len(rows), np.bool_), np.zeros(len(rows))
    _place_levels(tracks, rows, features, novel)
    if temporal:
        state = state.copy()
        _advance(tracks, state, past, rows, features, alarms, trace)
    return features, novel, alarms, state


@compiled
def _place_levels(tracks: np.ndarray, rows: np.ndarray, features: np.ndarray, novel: np.ndarray) -> None:
    for row in range(len(rows)):
        for track in tracks:
            value = rows[row, track.source]
            present = value <= LARGEST
            if track.level_slot >= 0:
                features[row, track.level_slot] = value if present else track.centre
            if track.missing_slot >= 0:
                features[row, track.missing_slot] = not present
            elif not present:
                novel[row] = True


@compiled
def _advance(
    tracks: np.ndarray,
    state: np.ndarray,
    past: np.ndarray,
    rows: np.ndarray,
    features: np.ndarray,
    alarms: np.ndarray,
    trace: np.ndarray,
) -> None:
    for row in range(len(rows)):
        for column in range(len(tracks)):
            track, now = tracks[column], state[column]
            quick = now[QUICK_MEAN]
            first, second, third = now[LAST] - quick, now[BEFORE_LAST] - quick, now[SMOOTH_MEAN] - quick
            predicted = quick + track.weights[0] * first + track.weights[1] * second + track.weights[2] * third
            value = rows[row, track.source]
            present = value <= LARGEST
            value = value - track.centre if present else predicted
            surprise = value - predicted
            if present:
                _absorb(track, now, min(max(value, -track.reach), track.reach), predicted)
                if track.period:
                    _compare_with_earlier_cycles(track, now, past, rows, row)
            elif track.level_slot >= 0 and track.surprise_slot >= 0:
                features[row, track.level_slot] = track.centre + predicted
            if track.surprise_slot >= 0:
                features[row, track.surprise_slot] = surprise
            if track.smooth_slot >= 0:
                features[row, track.smooth_slot] = now[SMOOTH_MEAN]
            if track.season_slot >= 0:
                # The closer of two cycles, so that a fault does not come back as an echo one period later.
                closer = SEASON if abs(now[SEASON]) < abs(now[OTHER_SEASON]) else OTHER_SEASON
                features[row, track.season_slot] = now[closer]
            drift, noise = _drift_alarm(track, now[SMOOTH_MEAN]), _noise_alarm(track, now[ROUGHNESS])
            alarms[row] = max(alarms[row], drift, abs(noise))
            if len(trace):
                traced = (value - quick, first, second, third, now[SMOOTH_MEAN], now[ROUGHNESS], drift, noise)
                for index in range(TRACE):
                    trace[row, column, index] = traced[index]


@compiled
def _absorb(track: Track, now: np.ndarray, value: float, predicted: float) -> None:
    """Take a value into the averages. A lone spike leaves no echo, and a jump is followed from its second record."""
    excess = value - min(max(value, predicted - track.limit), predicted + track.limit)
    # A jump is as far as two records in a row agree on.
    jump = np.sign(excess) * min(abs(excess), abs(now[STRAYED]) + track.limit) if excess * now[STRAYED] > 0 else 0.0
    for index in (LAST, BEFORE_LAST, QUICK_MEAN, SMOOTH_MEAN):
        now[index] += jump
    now[STRAYED] = excess - jump
    value -= now[STRAYED]
    now[ROUGHNESS] += ROUGH * (min(abs(value - now[LAST]), 2 * track.limit) - now[ROUGHNESS])
    if abs(now[STRAYED]) > track.limit:
        value = predicted + jump
    now[BEFORE_LAST], now[LAST] = now[LAST], value
    now[QUICK_MEAN] += QUICK * (value - now[QUICK_MEAN])
    now[SMOOTH_MEAN] += SMOOTH * (value - now[SMOOTH_MEAN])


@compiled
def _compare_with_earlier_cycles(track: Track, now: np.ndarray, past: np.ndarray, rows: np.ndarray, row: int) -> None:
    for cycles, index in ((1, SEASON), (2, OTHER_SEASON)):
        then = row - cycles * track.period
        if then < -len(past):
            # Only the context's own first rows have no earlier cycle. They are never scored, so a later one serves.
            then += 3 * track.period
        if then < len(rows):
            earlier = (rows[then, track.source] if then >= 0 else past[len(past) + then, track.source]) - track.centre
            if abs(earlier) <= track.reach:
                now[index] += SMOOTH * (now[LAST] - earlier - now[index])


@compiled
def _drift_alarm(track: Track, smooth: float) -> float:
    low, high, unit = track.smooth_band[0], track.smooth_band[1], track.smooth_band[2]
    return 0.0 if low <= smooth <= high else ALARM_GAIN * math.log1p(max(low - smooth, smooth - high) / unit)


@compiled
def _noise_alarm(track: Track, roughness: float) -> float:
    """Positive if the column is noisier than it has been, and negative if it is quieter or stuck."""
    low, high, unit = track.rough_band[0], track.rough_band[1], track.rough_band[2]
    if low <= roughness <= high:
        return 0.0
    ratio = math.log(roughness / high) if roughness > high else math.log(max(roughness / low, 1e-3))
    return math.copysign(ALARM_GAIN * math.log1p(abs(ratio) / unit), ratio)
