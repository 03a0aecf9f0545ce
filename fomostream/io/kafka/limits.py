"""What a topic will take. It is read from the topic's settings, and learned from refusals where those are hidden."""

import math
from typing import NamedTuple

from kafka import errors

from fomostream.io.kafka.cluster import MAX_MESSAGE_BYTES
from fomostream.io.kafka.topics import DEFAULT_RETENTION_MS
from fomostream.io.kafka.transactions import TOO_LARGE, Refused

HOUR_MS = 3_600_000
# A message that keeps its timestamp has this long left before retention, or half of a shorter retention.
GRACE_MS = 24 * HOUR_MS
LEAST_MESSAGE_BYTES = 4096


class Limits(NamedTuple):
    """Of one topic."""

    message_bytes: int
    # How far ahead of the clock a timestamp may be, and how far behind it.
    ahead_ms: float
    behind_ms: float
    needs_key: bool

    @classmethod
    def of(cls, settings: dict[str, str], request_bytes: int = MAX_MESSAGE_BYTES) -> "Limits":
        size = min(int(settings.get("max.message.bytes", MAX_MESSAGE_BYTES)), MAX_MESSAGE_BYTES, request_bytes)
        policy = settings.get("cleanup.policy", "delete")
        if settings.get("message.timestamp.type") == "LogAppendTime":
            return cls(size, math.inf, math.inf, "compact" in policy)
        either = float(settings.get("message.timestamp.difference.max.ms", "inf"))
        ahead, behind = (
            min(float(settings.get(f"message.timestamp.{side}.max.ms", "inf")), either) for side in ("after", "before")
        )
        if "delete" in policy and (retention := int(settings.get("retention.ms", DEFAULT_RETENTION_MS))) >= 0:
            behind = min(behind, retention)
        return cls(size, ahead, behind - min(behind / 2, GRACE_MS), "compact" in policy)

    def after(self, refusal: Refused) -> "Limits":
        """Tighter ones that might have prevented it, or the same if there are none."""
        if isinstance(refusal.error, TOO_LARGE):
            under = 2 ** (min(refusal.size, self.message_bytes) - 1).bit_length() // 2
            return self._replace(message_bytes=min(max(under, LEAST_MESSAGE_BYTES), self.message_bytes))
        if not isinstance(refusal.error, errors.InvalidTimestampError):
            return self._replace(needs_key=True)
        # Kafka's default, and failing that no timestamp is kept.
        if self.ahead_ms > HOUR_MS and self.behind_ms > -math.inf:
            return self._replace(ahead_ms=HOUR_MS)
        return self._replace(ahead_ms=math.inf, behind_ms=-math.inf)
