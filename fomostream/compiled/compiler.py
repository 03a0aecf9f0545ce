"""How kernels are compiled: once, into a cache on disk, and without the GIL."""

import logging
import os
from collections.abc import Callable
from typing import Any

import numba
from numba.core import codegen, compiler, event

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


class _StepLibrary(codegen.JITCodeLibrary):
    """A step only ever runs inside a kernel, which is optimised whole. Numba would optimise it, and make machine code
    of it, once more for each level of calls above it. This leans on Numba's internals, hence the upper pin.
    """

    def _optimize_final_module(self) -> None:
        """Left to the kernel."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _StepCompiler(compiler.Compiler):
    """Gives a step such a library."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _StepLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.flags.no_compile = True
        # Numba tells compiled functions apart by their way in from Python, which must be some builtin.
        result = super().compile_extra(function)._replace(entry_point=object().__sizeof__)
        result.target_context.insert_user_function(result.entry_point, result.fndesc, [result.library])
        return result


compiled = _cached()
# For kernels that make no array. They skip the counting of references, which can cost more than their work.
in_place = _cached(_nrt=False)
# For steps that only kernels call. A way in from Python can take longer to compile than the step does.
_STEP = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "pipeline_class": _StepCompiler}
step = _njit(**_STEP, forceinline=False, _nrt=False)
# For those that make arrays.
allocating = _njit(**_STEP)
# For the small steps of a kernel, whose calls would cost more than they do.
inlined = _njit(**_STEP, forceinline=True, _nrt=False)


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
            log.info(f"compiling the kernels for this processor, which takes half a minute or so; {later}")
            if kept and self.action:
                self.action()

    def on_end(self, ended: Any) -> None:
        """Nothing to add."""


first_compilation = _Notice()
event.register("numba:compile", first_compilation)
