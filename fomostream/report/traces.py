"""A second pass over a scored file: the stretches that are drawn, each in a fixed space."""

from collections.abc import Sequence

import numpy as np

from fomostream.io.reasons import read_reason
from fomostream.report.scored import Chunk, read_scored
from fomostream.report.survey import Survey
from fomostream.schema.cells import is_number


class Trace:
    """One column of one key between two positions, or with no `column`, the scores. No `key` means all.

    It keeps the least and the greatest value in each of `bins`, so no spike is lost.
    """

    def __init__(self, key: str | None, column: str | None, low: float, high: float, bins: int) -> None:
        self.key, self.column, self.low, self.high = key, column, low, high
        self.times, self.least, self.greatest, self.expected = np.full((4, bins), np.nan)

    def take(self, chunk: Chunk, keys: np.ndarray, survey: Survey) -> None:
        positions = chunk.fields.index.to_numpy()
        wanted = (positions >= self.low) & (positions <= self.high) & (chunk.fields["status"] != "rejected").to_numpy()
        if not len(rows := np.flatnonzero(wanted if self.key is None else wanted & (keys == self.key))):
            return
        times, values = survey.instants(chunk, rows), chunk.fields["score"].to_numpy()[rows]
        if self.column is not None:
            values = chunk.cells([self.column], rows)[:, 0]
            values[~is_number(values)] = np.nan
        if self.column in survey.rates:
            steps = np.diff(times, prepend=np.nan) if survey.clock else np.ones(len(rows))
            values = (np.diff(values, prepend=np.nan) / np.where(steps > 0, steps, np.nan)).clip(0)
        # With a few steps to spare, since the span leaves out the first and the last stamps.
        slack = (survey.span[1] - survey.span[0]) / 20 + 1
        sane = (times >= survey.span[0] - slack) & (times <= survey.span[1] + slack)
        rows, times, values = rows[sane], times[sane], values[sane]
        # A file that holds one key after another goes through its times more than once.
        along, (low, high) = (times, survey.span) if self.key is None else (positions[rows], (self.low, self.high))
        bins = ((along - low) / (high - low + 1e-9) * len(self.times)).astype(int).clip(0, len(self.times) - 1)
        np.fmin.at(self.times, bins, times)
        np.fmin.at(self.least, bins, values)
        np.fmax.at(self.greatest, bins, values)
        flagged = chunk.fields["is_outlier"].to_numpy()[rows] == 1
        if self.column is not None:
            for bin, reason in dict(
                zip(bins[flagged], chunk.fields["reason"].to_numpy()[rows[flagged]], strict=True)
            ).items():
                for cause in read_reason(str(reason), {self.column}):
                    self.expected[bin] = np.nan if isinstance(cause.expected, str) else cause.expected


def fill(traces: Sequence[Trace], survey: Survey) -> None:
    for chunk in read_scored(survey.path):
        keys = chunk.texts(survey.key)
        for trace in traces:
            trace.take(chunk, keys, survey)
