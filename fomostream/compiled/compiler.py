"""How kernels are compiled: once, into a cache on disk, and without the GIL."""

import logging
from typing import Any

import numba
from numba.core import event

log = logging.getLogger(__name__)

# Untyped, since Numba's annotations lack some of its options.
_njit: Any = numba.njit

compiled = _njit(cache=True, nogil=True, error_model="numpy")
# For kernels that make no array. They skip the counting of references, which can cost more than their work.
in_place = _njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
# For the small steps of a kernel, whose calls would cost more than they do.
inlined = _njit(error_model="numpy", forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)


class _Notice(event.Listener):
    """A minute of silence would look like a hang."""

    given = False

    def on_start(self, started: Any) -> None:
        if not self.given and started.data["dispatcher"].py_func.__module__.startswith("fomostream"):
            self.given = True
            log.info("compiling the kernels for this processor; later runs start at once")

    def on_end(self, ended: Any) -> None:
        """Nothing to add."""


event.register("numba:compile", _Notice())
