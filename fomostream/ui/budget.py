"""Readers share the interpreter with scoring. However many there are, they get only a small share of its time."""

import threading
import time

from fomostream.ui.live import Live

# Of one core while scoring is busy, and the seconds of work that can be saved up.
SHARE, SAVINGS = 0.025, 0.5


class Budget:
    """Work is paid for afterwards, and the next reader waits until the debt is cleared."""

    def __init__(self, live: Live) -> None:
        self._live, self._lock = live, threading.Lock()
        # When all that has been spent will have been earned back.
        self._even = 0.0

    @property
    def left(self) -> float:
        """In seconds of work."""
        return SAVINGS - max(self._even - time.monotonic(), 0) * SHARE

    @property
    def is_ample(self) -> bool:
        """For work that can wait. The savings are for work that cannot."""
        return self.left > 0.9 * SAVINGS or not self._live.is_busy

    def wait(self) -> None:
        while (left := self.left) < 0 and self._live.is_busy:
            time.sleep(min(-left / SHARE, 0.5))

    def spend(self, seconds: float) -> None:
        if self._live.is_busy:
            with self._lock:
                self._even = max(self._even, time.monotonic()) + seconds / SHARE
