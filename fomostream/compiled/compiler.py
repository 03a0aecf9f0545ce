"""How kernels are compiled: once, into a cache on disk, and without the GIL."""

import logging
import os
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event

from fomostream.compiled.cache import KernelCache

log = logging.getLogger(__name__)

# Untyped, since Numba's annotations lack some of its options.
_njit: Any = numba.njit


def _cached(**options: Any) -> Any:
    def decorate(function: Callable[..., Any]) -> Any:
        kernel = _njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)
        kernel._cache = KernelCache(function)
        return kernel

    return decorate


compiled = _cached()
# For kernels that make no array. They skip the counting of references, which can cost more than their work.
in_place = _cached(_nrt=False)
# For steps that only kernels call. A way in from Python can take longer to compile than the step does.
step = _njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
# For the small steps of a kernel, whose calls would cost more than they do.
inlined = _njit(error_model="numpy", forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)


class _Notice(event.Listener):
    """A minute of silence would look like a hang."""

    given = False
    # What else to do then, if the kernels can be kept.
    action: Callable[[], object] | None = None

    def on_start(self, started: Any) -> None:
        kernel = started.data["dispatcher"]
        if not self.given and isinstance(kernel._cache, KernelCache):
            self.given, kept = True, os.access(kernel._cache.cache_path, os.W_OK)
            later = "later runs start at once" if kept else "to keep them, set NUMBA_CACHE_DIR to a writable folder"
            log.info(f"compiling the kernels for this processor, which takes about half a minute; {later}")
            if kept and self.action:
                self.action()

    def on_end(self, ended: Any) -> None:
        """Nothing to add."""


first_compilation = _Notice()
event.register("numba:compile", first_compilation)
