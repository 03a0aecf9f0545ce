"""For each numeric cell of a scored record: what was expected, and how much the column is to blame."""

import torch
from torch import Tensor, where

from fomostream.cause import Symptom
from fomostream.evidence import Statistic
from fomostream.gpu.step.bands import as_measured, band_end
from fomostream.gpu.step.fields import Fields, indices
from fomostream.gpu.step.panes import reach
from fomostream.gpu.step.setup import Pending, Setup
from fomostream.stream.blame import _SYMPTOMS, NOVEL_BLAME, PLAIN, SLIGHT, TAIL_BLAME


def report(column: Fields, cell: Pending, setup: Setup) -> dict[str, Tensor]:
    """The fields of REPORT."""
    rules, out, is_high = (
        setup.rules,
        reach(column, column.per_tail, cell.statistics).double(),
        cell.statistics > column.centres,
    )
    # One bad column makes those that depend on it look wrong too. So only one relation counts: the worst, where a
    # column that is out of its own range is the more suspect.
    broken = where(cell.is_missing, 0, out[..., Statistic.RELATION_ERROR])
    worst = (broken * out[..., Statistic.LEVEL].clamp(min=1)).argmax(1, keepdim=True)
    most = where(indices(out.shape[1], worst) == worst, broken, 0)
    is_plain, symptom = torch.zeros_like(cell.is_missing), torch.full_like(column.panes, Symptom.VALUE.value)
    for slot, if_low, if_high in _SYMPTOMS[: None if rules.uses_order else 1].tolist():
        symptom = where((out[..., slot] > most) & ~is_plain, where(is_high[..., slot], if_high, if_low), symptom)
        most = most.maximum(out[..., slot])
        if if_low == Symptom.VALUE:
            is_plain = most > PLAIN
    blame, is_slight = TAIL_BLAME * most * most, _is_slight(column, cell)
    blame, symptom = (
        where(is_slight, blame.clamp(max=TAIL_BLAME), blame),
        where(is_slight, Symptom.SLIGHT.value, symptom),
    )
    expected = as_measured(column, cell, cell.expected)
    told = {
        "measured": cell.measured,
        # A count is whole.
        "expected": where(column.has_fractions, expected, expected.round()) + 0.0,
        "blame": where(cell.is_missing, NOVEL_BLAME * cell.is_novel, blame),
        "spread": column.spread * column.unit * cell.stretch,
        "symptom": where(cell.is_missing, Symptom.VALUE.value, symptom),
        "is_on_calendar": cell.is_on_calendar,
    }
    if rules.with_bands:
        low, high = (cell.expected + cell.miss * band_end(column.band, rules.alpha, sign) for sign in (-1, 1))
        told["low"] = as_measured(column, cell, low).minimum(told["expected"])
        told["high"] = as_measured(column, cell, high).maximum(told["expected"])
    return told


def _is_slight(column: Fields, cell: Pending) -> Tensor:
    """Whether all that the column does, with this cell, is nothing beside its size. One that rests at 0 has size 1."""
    rest = (cell.offset * ~column.is_angle + column.origin + column.unit * column.centre).abs()
    size = where(rest > SLIGHT * column.unit * column.spread, rest, (~column.has_negatives).double())
    return (column.high.maximum(cell.raw) - column.low.minimum(cell.raw)) * column.unit < SLIGHT * size
