"""Numba's cache of kernels, but never stale, and never in need of a folder that can be written."""

import hashlib
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core import caching

_PACKAGE = Path(__file__).parent.parent
_IMPORT = re.compile(rb"(?m)^from fomostream\.?([\w.]*) import (\([^)]*|.*)")


def _locator(base: type, read_only: bool = False) -> Any:
    class Locator(base):
        """Numba looks at a kernel's own file alone, though the kernels and constants that it imports are built in."""

        def get_source_stamp(self) -> list[bytes]:
            return sorted(map(_digest, _with_imports(Path(self._py_file))))

        def ensure_cache_path(self) -> None:
            if not read_only:
                super().ensure_cache_path()

    return Locator


# The first folder that can be written. Failing all, one that may hold the kernels already, as an image's does.
_LOCATORS = [
    *map(_locator, (caching.UserProvidedCacheLocator, caching.InTreeCacheLocator, caching.UserWideCacheLocator)),
    _locator(caching.UserProvidedCacheLocator, read_only=True),
    _locator(caching.InTreeCacheLocator, read_only=True),
]


class _Files(caching.CompileResultCacheImpl):
    """Names a kernel's files."""

    _locator_classes = _LOCATORS


class KernelCache(caching.FunctionCache):
    """Owned by a kernel. One that cannot be read or saved is compiled at each start."""

    _impl_class = _Files

    def _guard_against_spurious_io_errors(self) -> Any:
        return suppress(OSError)


@cache
def _with_imports(file: Path) -> set[Path]:
    found = {file}
    for module, names in _IMPORT.findall(file.read_bytes()):
        home = _PACKAGE.joinpath(*module.decode().split("."))
        files = [home / f"{name}.py" for name in re.findall(r"\w+", names.decode())] if home.is_dir() else []
        for imported in filter(Path.is_file, [home.with_suffix(".py"), *files]):
            found |= _with_imports(imported)
    return found


@cache
def _digest(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes()).digest()
