"""A floor on accuracy. These streams are written apart from the prior, which they would flatter."""

import numpy as np
from sklearn.metrics import average_precision_score

from tests.helpers import autoregressive, stream

ROWS, START = 6000, 3000
TIME = np.arange(ROWS)[:, None]
STREAMS = [
    lambda rng: np.sin(2 * np.pi * TIME / 288) + rng.normal(0, 0.1, (ROWS, 1)),
    lambda rng: rng.poisson(60 + 40 * np.sin(2 * np.pi * TIME / 500)).astype(float),
    lambda rng: autoregressive(rng, ROWS, 2, 0.98) @ rng.normal(size=(2, 6)) + rng.normal(0, 0.1, (ROWS, 6)),
    lambda rng: (TIME % 70 < 30) * rng.uniform(1, 2, 3) + rng.normal(0, 0.1, (ROWS, 3)),
]
FAULTS = [
    lambda rng, part, spread: part + 1.5 * spread,
    lambda rng, part, spread: np.full_like(part, part[0]),
    lambda rng, part, spread: part + rng.normal(0, 0.8 * spread, len(part)),
    lambda rng, part, spread: part - np.linspace(0.5, 3, len(part)) * spread,
]


def test_faults_within_reach_of_the_usual_range_are_ranked_first_and_time_is_why(rng):
    precision = {"auto": [], "off": []}
    for make in STREAMS * 8:
        values, labels = make(rng), np.zeros(ROWS, bool)
        for index, fault in enumerate(FAULTS):
            part = slice(at := START + 700 * index + rng.integers(300), at + 60)
            values[part, 0], labels[part] = fault(rng, values[part, 0], values[:START, 0].std()), True
        for temporal, found in precision.items():
            found.append(average_precision_score(labels[START:], stream(values, temporal=temporal).scores[START:]))
    assert np.mean(precision["auto"]) > 0.8
    assert np.mean(precision["auto"]) > np.mean(precision["off"]) + 0.15
