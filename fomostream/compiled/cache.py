"""Numba's cache of kernels, but never stale or damaged, and never in need of a folder that can be written."""

import hashlib
import pickle
import re
import zlib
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


class _CheckedFiles(caching.IndexDataCacheFile):
    """A crash or a full disk can leave a file empty or torn. It counts as absent, and is written again."""

    def _load_index(self) -> Any:
        # A damaged pickle can raise nearly anything.
        with suppress(Exception):
            return super()._load_index()
        return {}

    def _load_data(self, name: str) -> Any:
        # Damaged machine code would unpickle, and then crash the process or give wrong numbers.
        with suppress(Exception):
            checksum, data = super()._load_data(name)
            return pickle.loads(data) if checksum == zlib.crc32(data) else None
        return None

    def _save_data(self, name: str, data: Any) -> None:
        super()._save_data(name, (zlib.crc32(dumped := self._dump(data)), dumped))


class KernelCache(caching.FunctionCache):
    """Owned by a kernel. One that cannot be read or saved is compiled at each start."""

    _impl_class = _Files

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(
            self._cache_path, self._impl.filename_base, self._impl.locator.get_source_stamp()
        )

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
