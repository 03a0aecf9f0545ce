"""The detector's parameters, declared once for the command line, the config file and the Python faces."""

import re
from dataclasses import dataclass, field, fields
from datetime import timedelta
from numbers import Integral, Real
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from fomostream.errors import InputError

# Turns off `time` or `counters`.
NONE = "none"
# As `adapt_after`, nothing is learned once the warm-up is over.
NEVER = "never"
# As `time`, the timestamp of each Kafka message.
KAFKA_TIME = "kafka:timestamp"
WARMUP, ADAPT_AFTER = 256, 1000
# One reading may bring about a record for each of them.
CARRIED_STEPS, MOST_CARRIED_STEPS = 10, 10_080

# A count of records, or a duration.
Span = int | timedelta

_UNITS = {"ms": 0.001, "s": 1, "min": 60, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_PART = re.compile(rf"(\d{{1,9}}(?:\.\d+)?) ?({'|'.join(_UNITS)}) ?")


def _setting(default: Any, help: str, **limits: Any) -> Any:
    return field(default=default, metadata={"help": help, **limits})


@dataclass(frozen=True)
class Settings:
    """What shapes one stream. Bad values are refused here, for every face."""

    context_size: int = _setting(5000, "The most recent inliers to score against.", least=2, most=5000)
    warmup: Span = _setting(WARMUP, "Records, or a duration such as 2h, to learn from first.", least=0, span=True)
    alpha: float = _setting(0.01, "The share of normal records to flag.")
    adapt_after: Span | str = _setting(
        ADAPT_AFTER,
        f"A run of outliers this long, in records or time, becomes the new normal. With {NEVER}, nothing is learned.",
        least=1,
        span=True,
        word=NEVER,
    )
    temporal: str = _setting("auto", "Use the order of records where it matters.", choices=("auto", "off"))
    model: str | None = _setting(None, "A checkpoint file to use instead of the shipped one.")
    device: str = _setting("auto", "Where to score.", choices=("auto", "cpu", "cuda"))
    seed: int = _setting(0, "Seeds every random choice.", least=0, most=2**32 - 1)
    columns: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    time: str | None = _setting(None, f"The column of the records' own time, {KAFKA_TIME} or none. [default: found]")
    timezone: str | None = _setting(None, "The IANA zone whose days the stream follows. [default: each stamp's own]")
    date_order: str = _setting("auto", "Of a date such as 03/04/2025.", choices=("auto", "dmy", "mdy"))
    counters: tuple[str, ...] = ()
    false_incident_every: Span | None = _setting(
        None, "The mean records, or time, between one key's false incidents. [default: seldom]", least=100, span=True
    )
    direction: tuple[str, ...] = ()
    min_change: tuple[str, ...] = ()
    forget_after: timedelta | None = _setting(None, "Drop a key that has been silent for this duration.", span=True)
    bands: tuple[str, ...] = ()
    close_after: Span | None = _setting(
        None, "The calm, in records or time, that closes an incident. [default: about 25m]", least=1, span=True
    )
    updates: bool = False
    inputs: tuple[str, ...] = ()
    peers: bool = False
    # Whether there are plans. They may change while a stream runs, so they come with its batches.
    planned: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.alpha, Real) and 0 < self.alpha < 1):
            raise InputError(f"alpha must be between 0 and 1, not {self.alpha!r}")
        for setting in fields(self):
            value, limits = getattr(self, setting.name), setting.metadata
            if (value is None and setting.default is None) or (isinstance(value, str) and value == limits.get("word")):
                continue
            if "choices" in limits and value not in limits["choices"]:
                raise InputError(f"{setting.name} must be one of {', '.join(limits['choices'])}, not {value!r}")
            if "least" in limits and not ("span" in limits and isinstance(value, timedelta) and value > timedelta()):
                least, most = limits["least"], limits.get("most")
                if not isinstance(value, Integral) or value < least or (most and value > most):
                    wanted = f"from {least} to {most}" if most else f"of at least {least}"
                    wanted += ", or a duration such as 90m, 2h or 7d" * ("span" in limits)
                    wanted += f", or {limits['word']}" if "word" in limits else ""
                    raise InputError(f"{setting.name} must be a whole number {wanted}, not {value!r}")
        if self.forget_after is not None and not (
            isinstance(self.forget_after, timedelta) and self.forget_after > timedelta()
        ):
            raise InputError(f"forget_after must be a duration such as 90m, 2h or 7d, not {self.forget_after!r}")
        for read, given in ((read_direction, self.direction), (read_min_change, self.min_change)):
            for text in given:
                read(text)
        if self.time == NONE and self.durations:
            raise InputError(f"{self.durations[0]} is a duration, which needs a time column, but time is none")
        if self.time == NONE and self.planned:
            raise InputError("planned needs a time column, but time is none")
        try:
            if self.timezone is not None:
                ZoneInfo(self.timezone)
        except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
            raise InputError(f"timezone must be an IANA name such as Europe/Berlin, not {self.timezone!r}") from None

    @property
    def durations(self) -> list[str]:
        """The settings that are given as one."""
        return [name for name in vars(self) if isinstance(getattr(self, name), timedelta)]


@dataclass(frozen=True)
class Routing:
    """The columns that steer a record, and so are never features, and how records are made of readings."""

    key: str | None = None
    feedback_column: str | None = None
    max_keys: int = 10_000
    # A backtest's.
    labels: str | None = None
    # As TAG:VALUE. The other two go with it.
    pivot: str | None = None
    step: timedelta | None = None
    carry: Span | None = None

    def __post_init__(self) -> None:
        if self.pivot is None:
            if (self.step, self.carry) != (None, None):
                raise InputError("step and carry need pivot")
            return
        if not isinstance(self.pivot, str) or len(set(names := self.pivot_columns) - {""}) != 2 or len(names) != 2:
            raise InputError(f"pivot must name two columns, as in tag:value, not {self.pivot!r}")
        for name in set(names) & {part.strip() for part in (self.key or "").split(",")}:
            raise InputError(f"{name} cannot be in both pivot and key")
        if not isinstance(self.step, timedelta) or self.step < timedelta(seconds=1):
            raise InputError(f"pivot needs a step, a duration such as 30s or 10m, from 1s up, not {self.step!r}")
        if not isinstance(self.carried_steps, Integral) or not 0 <= self.carried_steps <= MOST_CARRIED_STEPS:
            raise InputError(f"carry must be from 0 to {MOST_CARRIED_STEPS:,} steps, as a count or a duration")

    @property
    def pivot_columns(self) -> tuple[str, ...]:
        """Of the tag, and of its value."""
        return tuple(name.strip() for name in self.pivot.split(":")) if self.pivot else ()

    @property
    def carried_steps(self) -> int:
        if isinstance(self.carry, timedelta):
            return self.carry // (self.step or self.carry)
        return CARRIED_STEPS if self.carry is None else self.carry

    @property
    def marks(self) -> tuple[str, ...]:
        """The columns that say what a record was."""
        return tuple(filter(None, (self.feedback_column, self.labels)))


def read_span(given: Any) -> Any:
    """Text as a count or a duration. All else is left as it is, for `Settings` to judge."""
    if not isinstance(given, str):
        return given
    try:
        return int(given)
    except ValueError:
        if not given or _PART.sub("", given):
            return given
    seconds = sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(given))
    return timedelta(seconds=seconds) if seconds < timedelta.max.total_seconds() else given


def show_span(span: Span) -> str:
    """As `read_span` takes it."""
    if not isinstance(span, timedelta):
        return str(span)
    unit = next((unit for unit in "dhms" if span.total_seconds() % _UNITS[unit] == 0), "ms")
    return f"{span.total_seconds() / _UNITS[unit]:.15g}{unit}"


def read_direction(text: str) -> tuple[str, int]:
    """The column, and 1 for up or -1 for down."""
    if not (found := re.fullmatch(r"(?s)(.+?)\s*=\s*(up|down)", text)):
        raise InputError(f"direction must be COLUMN=up or COLUMN=down, not {text!r}")
    return found[1], 1 if found[2] == "up" else -1


def read_min_change(text: str) -> tuple[str, tuple[float, bool]]:
    """The column, the size, and whether that is a share of the expected value."""
    if not (found := re.fullmatch(r"(?s)(.+?)\s*=\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?) ?(%?)", text)):
        raise InputError(f"min_change must be COLUMN=5 or COLUMN=5%, not {text!r}")
    return found[1], (float(found[2]) / (100 if found[3] else 1), bool(found[3]))
