"""How kernels are compiled: once, into a cache on disk, and without the GIL."""

import logging
from typing import Any

import numba
from numba.core import event

log = logging.getLogger(__name__)

compiled: Any = numba.njit(cache=True, nogil=True, error_model="numpy")


class _Notice(event.Listener):
    """Half a minute of silence would look like a hang."""

    given = False

    def on_start(self, started: Any) -> None:
        if not self.given and started.data["dispatcher"].py_func.__module__.startswith("fomostream"):
            self.given = True
            log.info("compiling the kernels for this processor; later runs start at once")

    def on_end(self, ended: Any) -> None:
        """Nothing to add."""


event.register("numba:compile", _Notice())
