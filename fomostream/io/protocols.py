"""A source gives batches in some format, and a sink takes them with their results."""

from collections.abc import Iterator, Set
from typing import Protocol

from fomostream.io.fields import Parsed
from fomostream.state.dialect import Dialect
from fomostream.stream.results import Results


class Format(Protocol):
    """How one input's records are written out again as text."""

    # The columns that have a band. They are set before anything is written.
    bands: tuple[str, ...]

    @property
    def preamble(self) -> bytes:
        """What goes before the first record."""

    def render(self, parsed: Parsed, results: Results) -> bytes: ...


class Source(Protocol):
    """One input."""

    # How much of it there is, if that is known, and how much has been read.
    total: int | None = None
    position: int = 0
    unit: str = "B"
    # False while it gives history that nobody should be paged for, and while its server is away.
    is_current: bool = True
    connected: bool = True

    def batches(self, key: str | None, dialect: Dialect, known: Set[str]) -> Iterator[tuple[Format, Parsed] | None]:
        """None stands for a pause in the input. `dialect` and the `known` columns are those of any earlier run."""

    def stop(self) -> None:
        """End the batches once all that has been read is handed on. A signal handler calls it."""


class Sink(Protocol):
    """One output."""

    is_terminal: bool = False
    # Whether what has been written would outlast a kill. If not, no state may be saved before `finish`.
    is_durable: bool = True

    def write(self, form: Format, parsed: Parsed, results: Results) -> None: ...

    def finish(self) -> None: ...
