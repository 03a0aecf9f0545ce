"""What a run offers to someone who looks on from other threads."""

from collections.abc import Callable, Mapping

from fomostream.incident import Judgement
from fomostream.keyed import Streams
from fomostream.stream.batch import Batch
from fomostream.stream.results import Results

# By Kafka partition. Any other source has one, under None.
Held = Mapping[int | None, Streams]
# It returns once the verdict on that incident is as safe from a kill as the run's state is.
Judge = Callable[[str, Judgement], None]


class NotTaken(Exception):
    """A verdict cannot be taken now. The message says why."""


class Viewer:
    """Nobody. The main loop calls these, and the live view overrides them."""

    def process(self, streams: Streams, batch: Batch) -> Results:
        """Streams that are shown change only through this."""
        return streams.process(batch)

    def show(self, held: Held, judge: Judge) -> None:
        """On every turn, busy or idle."""
