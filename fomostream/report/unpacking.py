"""A report reads its file several times, so one that is compressed, or Parquet, is first made plain text."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from xopen import xopen

from fomostream.errors import InputError
from fomostream.io.sink import COMPRESSIONS, PARQUET_SUFFIXES


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    if path.suffix.lower() not in COMPRESSIONS + PARQUET_SUFFIXES:
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        try:
            _unpack(path, text := Path(folder, path.name + ".txt"))
        except Exception as error:
            # Each format has errors of its own.
            raise InputError(f"cannot read {path}: {error}") from None
        yield text


def _unpack(path: Path, text: Path) -> None:
    with path.open("rb") as packed, text.open("wb") as file:
        if path.suffix.lower() in COMPRESSIONS:
            shutil.copyfileobj(xopen(packed, "rb", threads=0), file)
            return
        from fomostream.io.parquet_source import open_parquet, tables_of
        from fomostream.io.table_format import as_objects

        for part in tables_of(open_parquet(packed)):
            file.writelines(line + b"\n" for line in as_objects(part))
