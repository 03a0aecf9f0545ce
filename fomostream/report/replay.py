"""A scored file lacks some of what incidents go by, but its records can be scored again."""

import numpy as np

from fomostream.errors import InputError
from fomostream.incident import Line
from fomostream.keyed import Streams
from fomostream.report.scored import Chunk
from fomostream.stream.batch import Batch

# Scores are written with six digits.
TOLERANCE = 1e-4


def replayed(streams: Streams, chunk: Chunk, batch: Batch) -> list[Line] | None:
    """The run's own lines. None if the scores differ, as they do with other options, saved state or another model."""
    try:
        results = streams.process(batch._replace(records=chunk.records(list(chunk.columns))), with_reasons=False)
    except InputError:
        return None
    is_same = np.allclose(results.scores, chunk.fields["score"], TOLERANCE, TOLERANCE, equal_nan=True)
    return results.lines if is_same else None
