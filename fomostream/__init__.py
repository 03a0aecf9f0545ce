"""Zero-shot outlier detection for streams."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fomostream.detector import FoMoDetector

__all__ = ["FoMoDetector"]


def __getattr__(name: str) -> Any:
    # River takes a second to import, and the command line does not need it.
    if name == "FoMoDetector":
        from fomostream.detector import FoMoDetector

        return FoMoDetector
    raise AttributeError(f"module 'fomostream' has no attribute {name!r}")
