"""Fit the filters to the context: how to predict each numeric column, and the bands in which it normally stays."""

import numpy as np

from fomostream.stream import filters
from fomostream.stream.filters import TRACK, follow
from fomostream.stream.rhythm import Rhythm

# Averages follow a column up to this many times its range away.
REACH = 1000.0
# Surprises beyond this many standard deviations are kept out of the averages.
SPIKE = 4.0
# Bands reach this many standard deviations from the mean, and at least MARGIN of them past anything in the context.
BAND, MARGIN = 5.5, 1.5
# A wandering column may leave its range by this many times that range.
WANDER = 3.5
# A column that changes in fewer of its records than this is a switch or a count, with no noise to watch.
LIVELY = 0.3
# Predictors are fitted to this many of the latest records.
FITTED_ROWS = 1024


def new_tracks(sources: list[int], ordered: np.ndarray) -> np.ndarray:
    """Tracks that write and watch nothing yet. `ordered` is (columns, context rows), sorted."""
    tracks = np.zeros(len(sources), TRACK)
    tracks["source"] = sources
    tracks["centre"], tracks["reach"] = ordered[:, ordered.shape[1] // 2], REACH * (ordered[:, -1] - ordered[:, 0])
    tracks["limit"] = np.inf
    tracks["smooth_band"] = tracks["rough_band"] = (-np.inf, np.inf, 1)
    for slot in filters.SLOTS:
        tracks[slot] = -1
    return tracks


def fit_predictors(tracks: np.ndarray, rows: np.ndarray, members: np.ndarray) -> None:
    """Least squares on the latest `members` of `rows`. Call it while the tracks still write no features."""
    members = members[-FITTED_ROWS:]
    rows = rows[members[0] : members[-1] + 1].copy()
    outside = np.ones(len(rows), bool)
    outside[members - members[0]] = False
    rows[outside] = np.nan
    trace = np.empty((len(rows), len(tracks), filters.TRACE))
    follow(tracks, True, 0, starting_state(tracks, rows), rows[:0], rows, trace)
    trace = np.ascontiguousarray(trace[~outside, :, :4].transpose(1, 2, 0))  # (columns, target and predictors, rows)
    unit = np.abs(trace[:, filters.VALUE]).mean(axis=1) + 1e-150
    trace /= unit[:, None, None]
    # Damping the largest rows keeps spikes from deciding the fit.
    trace /= np.maximum(1, np.abs(trace).max(axis=1, keepdims=True) / 6)
    gram = trace @ trace.mT / len(members)
    weights = np.linalg.solve(gram[:, 1:, 1:] + 0.01 * np.eye(3), gram[:, 1:, :1])
    errors = trace[:, filters.VALUE] - (weights.mT @ trace[:, filters.PREDICTORS])[:, 0]
    tracks["weights"], tracks["limit"] = weights[:, :, 0], SPIKE * errors.std(axis=1) * unit


def starting_state(tracks: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """As if each column had been at its first values for ever."""
    first = rows[:32, tracks["source"]] - tracks["centre"]
    first = np.where(np.abs(first) <= tracks["reach"], first, 0)
    state = np.zeros((len(tracks), 8))
    state[:, : filters.ROUGHNESS] = first[:8].mean(axis=0)[:, None]
    state[:, filters.ROUGHNESS] = np.abs(np.diff(first, axis=0, prepend=first[:1])).mean(axis=0)
    return state


def fit_bands(tracks: np.ndarray, rhythm: Rhythm, numbers: np.ndarray, trace: np.ndarray) -> None:
    """`trace` is of context rows. Bands are wide, since they are not calibrated and must not cry wolf."""
    lively = np.mean(np.abs(np.diff(numbers[:, -FITTED_ROWS:], axis=1)) > 0, axis=1) > LIVELY
    # The fewer rows, the less sure their spread.
    doubt = 1 + 5 / len(numbers.T) ** 0.5
    smooth = trace[:, :, filters.TRACED_SMOOTH]
    low, high, unit = _band(smooth, doubt)
    slack = np.where(rhythm.wandering, WANDER * np.ptp(smooth, axis=0), 0)
    low, high = np.minimum(low, smooth.min(axis=0) - slack), np.maximum(high, smooth.max(axis=0) + slack)
    tracks["smooth_band"][lively] = np.c_[low, high, unit][lively]
    low, high, unit = _band(np.log(np.maximum(trace[:, :, filters.TRACED_ROUGHNESS], 1e-150)), doubt, least=0.15)
    tracks["rough_band"][lively] = np.c_[np.exp(low), np.exp(np.minimum(high, 700)), unit][lively]


def _band(values: np.ndarray, doubt: float, least: float = 1e-150) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    mean, unit = values.mean(axis=0), np.maximum(values.std(axis=0), least)
    low = np.minimum(mean - doubt * BAND * unit, values.min(axis=0) - doubt * MARGIN * unit)
    high = np.maximum(mean + doubt * BAND * unit, values.max(axis=0) + doubt * MARGIN * unit)
    return low, high, unit
