"""The detector's parameters, declared once for the command line, the config file and the Python faces."""

from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

from fomostream.errors import InputError


def _setting(default: Any, help: str, **limits: Any) -> Any:
    return field(default=default, metadata={"help": help, **limits})


@dataclass(frozen=True)
class Settings:
    """What shapes one stream. Bad values are refused here, for every face."""

    context_size: int = _setting(5000, "The most recent inliers to score against.", least=2, most=5000)
    warmup: int = _setting(256, "Records to learn from before scoring starts.", least=0)
    alpha: float = _setting(0.01, "The share of normal records to flag.")
    adapt_after: int = _setting(1000, "A run of outliers this long becomes the new normal.", least=1)
    temporal: str = _setting("auto", "Use the order of records where it matters.", choices=("auto", "off"))
    model: str | None = _setting(None, "A checkpoint file to use instead of the shipped one.")
    device: str = _setting("auto", "Where to score.", choices=("auto", "cpu", "cuda"))
    seed: int = _setting(0, "Seeds every random choice.", least=0, most=2**32 - 1)
    columns: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not (isinstance(self.alpha, Real) and 0 < self.alpha < 1):
            raise InputError(f"alpha must be between 0 and 1, not {self.alpha!r}")
        for setting in fields(self):
            value, limits = getattr(self, setting.name), setting.metadata
            if "choices" in limits and value not in limits["choices"]:
                raise InputError(f"{setting.name} must be one of {', '.join(limits['choices'])}, not {value!r}")
            if "least" in limits:
                least, most = limits["least"], limits.get("most")
                if not isinstance(value, Integral) or value < least or (most and value > most):
                    wanted = f"from {least} to {most}" if most else f"of at least {least}"
                    raise InputError(f"{setting.name} must be a whole number {wanted}, not {value!r}")


@dataclass(frozen=True)
class Routing:
    """The columns that steer a record, and so are never features."""

    key: str | None = None
    feedback_column: str | None = None
    max_keys: int = 10_000
