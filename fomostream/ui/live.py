"""A run as the server's threads see it.

Incidents are immutable, and a dict is copied in one step, so those are read freely. A block is read only under the lock
that the main loop holds for each batch, and only to be copied.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from fomostream.incident import Incident, Judgement, partition_of
from fomostream.io.tally import Tally
from fomostream.io.viewer import Held, Judge, NotTaken, Viewer
from fomostream.keyed import Streams
from fomostream.model.scorer import load_model
from fomostream.settings import Routing, Settings
from fomostream.stream.batch import Batch
from fomostream.stream.results import Results
from fomostream.ui.census import Census, Place
from fomostream.ui.recent import Recent

# A census looks at every key. It is taken at most this often, and for at most this share of the time.
CENSUS_SECONDS, CENSUS_SHARE = 1.0, 0.005
# The main loop counts as busy for this long after a batch.
BUSY_SECONDS = 0.1
# For a batch to end, and for a verdict that is safe to be learned too.
BATCH_SECONDS, LEARNING_SECONDS = 5.0, 5.0


class Live(Viewer):
    """One for a run with `--ui`."""

    def __init__(self, settings: Settings, routing: Routing, tally: Tally) -> None:
        self.settings, self.routing, self.tally = settings, routing, tally
        self.model = load_model(settings.model, settings.device)
        self.held: Held = {}
        self.census, self.recent = Census({}), Recent()
        self._judge: Judge | None = None
        self._lock, self._busy_until, self._census_due = threading.Lock(), 0.0, 0.0

    def process(self, streams: Streams, batch: Batch) -> Results:
        with self._lock:
            self._busy_until = float("inf")
            try:
                results = streams.process(batch)
            finally:
                self._busy_until = time.monotonic() + BUSY_SECONDS
            self.recent.add(streams.pager.ledger.partition, batch, results)
        return results

    def show(self, held: Held, judge: Judge) -> None:
        if held != self.held:
            # Records that were not committed will come again.
            self.held, self.recent, self._census_due = held, Recent(), 0.0
        self._judge = judge
        if (now := time.monotonic()) >= self._census_due:
            self.census = Census(held)
            self._census_due = now + max(CENSUS_SECONDS, (time.monotonic() - now) / CENSUS_SHARE)

    @property
    def is_busy(self) -> bool:
        return time.monotonic() < self._busy_until

    @contextmanager
    def between_batches(self) -> Iterator[None]:
        """Scoring waits for this block, so be brief. It raises TimeoutError if a batch goes on and on."""
        if not self._lock.acquire(timeout=BATCH_SECONDS):
            raise TimeoutError
        try:
            yield
        finally:
            self._lock.release()

    def count(self, place: Place) -> int:
        """Of the key's records."""
        watch = (streams := self.held.get(place.partition)) and streams.pager.watches.get(place.name)
        return watch.count if watch else 0

    def open_incidents(self) -> list[Incident]:
        return [each for streams in self.held.values() for each in streams.pager.ledger.open.copy().values()]

    def closed_incidents(self) -> list[Incident]:
        return [each for streams in self.held.values() for each in streams.pager.ledger.closed.copy().values()]

    def find(self, id: str) -> Incident | None:
        if (streams := self.held.get(partition_of(id))) is None:
            return None
        ledger = streams.pager.ledger
        found = next((each for each in ledger.open.copy().values() if each.id == id), None) or ledger.closed.get(id)
        if found is None:
            # It may be on its way from the open to the closed.
            with self.between_batches():
                return ledger.find(id)
        return found

    def judge(self, id: str, verdict: Judgement) -> None:
        """It returns once the verdict is safe, and as a rule once it shows too."""
        if self._judge is None:
            raise NotTaken("the run has not started")
        self._judge(id, verdict)
        deadline = time.monotonic() + LEARNING_SECONDS
        while (found := self.find(id)) and found.verdict is not verdict and time.monotonic() < deadline:
            time.sleep(0.05)
