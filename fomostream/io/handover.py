"""Verdicts on their way from a server's thread to a pipe's main loop, which alone may learn and save them."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager

from fomostream.incident import Judgement
from fomostream.io.viewer import NotTaken

PATIENCE_SECONDS = 30


class Handover:
    """Owned by a pipe."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[tuple[str, Judgement], Future[None]]] = deque()

    def give(self, id: str, verdict: Judgement) -> None:
        """Wait until it has been taken. If this raises, it never will be, unless the run is just ending."""
        self._waiting.append(((id, verdict), taken := Future[None]()))
        if not wait([taken], PATIENCE_SECONDS).done and taken.cancel():
            raise NotTaken("the run is held up, perhaps by its output. Try again")
        taken.result()

    @contextmanager
    def taking(self) -> Iterator[list[tuple[str, Judgement]]]:
        """Those that wait. Their givers hear back when the block ends."""
        waiting = [self._waiting.popleft() for _ in range(len(self._waiting))]
        waiting = [(given, taken) for given, taken in waiting if taken.set_running_or_notify_cancel()]
        try:
            yield [given for given, _ in waiting]
        except BaseException as error:
            for _, taken in waiting:
                taken.set_exception(NotTaken(f"the run has failed: {error}"))
            raise
        for _, taken in waiting:
            taken.set_result(None)
