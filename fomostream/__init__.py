"""Zero-shot outlier detection for streams."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fomostream.batch import incidents, score
    from fomostream.detector import FoMoDetector

__all__ = ["FoMoDetector", "incidents", "score"]

_HOMES = {"FoMoDetector": "fomostream.detector", "incidents": "fomostream.batch", "score": "fomostream.batch"}


def __getattr__(name: str) -> Any:
    # River and pandas take a second to import, and the command line needs neither.
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'fomostream' has no attribute {name!r}")
