"""For each numeric cell of a scored record: what was expected, and how much the column is to blame."""

import numpy as np

from fomostream.block.layout import Record
from fomostream.cause import Symptom
from fomostream.compiled.compiler import inlined, step
from fomostream.evidence import Statistic as S
from fomostream.signals.bands import as_measured, band_end
from fomostream.signals.gaps import is_overlong

# Blame is in squared standard deviations. A novel cell counts as 20 of them, and the reach of a tail as 3.
NOVEL_BLAME, TAIL_BLAME = 400.0, 9.0
# A value that is this many tails out needs no remark on its last records.
PLAIN = 2.0
# A change of under this share of a column's size means little, however rare it is.
SLIGHT = 1e-3
# Each statistic that counts, with its symptom when it is low and when it is high. Those of the value come first.
_SYMPTOMS = np.array(
    [
        *(
            (each, Symptom.VALUE, Symptom.VALUE)
            for each in (S.LEVEL, S.FORECAST_ERROR, S.SEASON_ERROR, S.ANALOGUE_ERROR, S.SCALED_ERROR)
        ),
        (S.LEVEL_16, Symptom.LOW, Symptom.HIGH),
        (S.LEVEL_64, Symptom.LOW, Symptom.HIGH),
        (S.SEASON_ERROR_8, Symptom.LOW, Symptom.HIGH),
        (S.FLOOR, Symptom.HIGH, Symptom.HIGH),
        (S.CEILING, Symptom.LOW, Symptom.LOW),
        (S.ROUGHNESS_32, Symptom.STUCK, Symptom.NOISY),
        (S.STUCK, Symptom.STUCK, Symptom.STUCK),
        (S.ANALOGUE_MISS_8, Symptom.PATTERN, Symptom.PATTERN),
    ]
)
_LEVEL, _RELATION = np.int64(S.LEVEL), np.int64(S.RELATION_ERROR)
_VALUE, _SLIGHT = Symptom.VALUE.value, Symptom.SLIGHT.value


@step
def report(head: Record, columns: np.ndarray, cells: np.ndarray, rules: Record, reports: np.ndarray) -> None:
    # One bad column makes those that depend on it look wrong too. So only one relation counts: the worst, where a
    # column that is out of its own range is the more suspect.
    worst, broken, suspicion = 0, 0.0, 0.0
    for j in range(len(columns)):
        out = abs(_tails_out(columns[j], cells[j], _RELATION))
        own = out * max(abs(_tails_out(columns[j], cells[j], _LEVEL)), 1.0)
        if own > suspicion and not cells[j].is_missing:
            worst, broken, suspicion = j, out, own
    for j in range(len(columns)):
        column, cell, told = columns[j], cells[j], reports[j]
        most, is_plain, told.symptom = broken if j == worst else 0.0, False, _VALUE
        for index in range(len(_SYMPTOMS) if rules.uses_order else 1):
            out = _tails_out(column, cell, _SYMPTOMS[index, 0])
            if abs(out) > most and not is_plain:
                told.symptom = _SYMPTOMS[index, 2 if out > 0 else 1]
            most = max(most, abs(out))
            is_plain |= _SYMPTOMS[index, 1] == _VALUE and most > PLAIN
        told.blame, told.spread = TAIL_BLAME * most * most, column.spread * column.unit * cell.stretch
        if _is_slight(column, cell):
            told.blame, told.symptom = min(told.blame, TAIL_BLAME), _SLIGHT
        if cell.is_missing:
            is_novel = column.panes > 0 and is_overlong(column.gaps) and not column.gaps.is_excused
            told.blame, told.symptom = NOVEL_BLAME * is_novel, _VALUE
        told.measured, told.is_on_calendar = cell.measured, cell.is_on_calendar
        expected = as_measured(column, cell, cell.expected)
        # A count is whole.
        told.expected = (expected if column.has_fractions else np.rint(expected)) + 0.0
        if rules.with_bands:
            low = as_measured(
                column, cell, cell.expected + cell.miss * band_end(column.band, rules.alpha, np.int64(-1))
            )
            high = as_measured(
                column, cell, cell.expected + cell.miss * band_end(column.band, rules.alpha, np.int64(1))
            )
            told.low, told.high = min(low, told.expected), max(high, told.expected)


@inlined
def _is_slight(column: Record, cell: Record) -> bool:
    """Whether all that the column does, with this cell, is nothing beside its size. One that rests at 0 has size 1."""
    rest = cell.offset * (not column.is_angle) + column.origin + column.unit * column.centre
    size = abs(rest) if abs(rest) > SLIGHT * column.unit * column.spread else np.float64(not column.has_negatives)
    return (max(column.high, cell.raw) - min(column.low, cell.raw)) * column.unit < SLIGHT * size


@inlined
def _tails_out(column: Record, cell: Record, slot: int) -> float:
    """Beyond 1 or -1, the statistic is out of its usual range."""
    off = np.float64(cell.filters.statistics[slot]) - column.centres[slot]
    return off * column.per_tail[1 if off > 0 else 0, slot]
