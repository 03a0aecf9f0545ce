"""One output message for each input message, in a form that the output topic will take and keep."""

import time
from typing import Any

from fomostream.guarded import withdraw
from fomostream.io.fields import Parsed, band_fields, rendered
from fomostream.io.json_format import SOURCE, as_raw, render_no_bands, render_open, render_unscored
from fomostream.io.kafka.limits import Limits
from fomostream.io.kafka.transactions import Message, size_of
from fomostream.stream.results import Results

# Our fields take about this much, unless they have a long reason.
FIELDS_BYTES = 256
# At most so many more than a null.
NUMBER_BYTES = 20
# Of the value of a message that is too large, this much comes out. Its key does too, if it is no longer.
EXCERPT_BYTES = 256
TIMESTAMP_HEADER = "source_timestamp"


class Answers:
    """For one batch of messages."""

    def __init__(
        self, messages: list[Any], parsed: Parsed, topic: str, partition: int, limits: Limits, bands: tuple[str, ...]
    ) -> None:
        self.messages, self.parsed, self.limits = messages, parsed, limits
        self.topic, self.partition, self.bands = topic, partition, bands
        self._fields_bytes = FIELDS_BYTES + len(render_no_bands("", bands)) + NUMBER_BYTES * len(band_fields(bands))
        now = 1000 * time.time()
        self._earliest, self._latest = now - limits.behind_ms, now + limits.ahead_ms
        self._too_large = f"its answer is over the limit of {limits.message_bytes:,} bytes of the topic {topic}"

    def refusals(self) -> dict[int, str]:
        """Those that are known before scoring, so that nothing is learned from them."""
        causes = {}
        for row, (message, (opened, _)) in enumerate(zip(self.messages, self.parsed.originals, strict=True)):
            if message.timestamp > self._latest:
                causes[row] = f"its timestamp is further in the future than the topic {self.topic} allows"
            elif size_of(opened, message.key, message.headers) + self._fields_bytes > self.limits.message_bytes:
                causes[row] = self._too_large
        return causes

    def render(self, results: Results) -> list[Message]:
        """One that proves too large is rejected in `results` too."""
        answers, texts = [], rendered(lambda rows, some: render_open(self.parsed.part(rows), some), results)
        for row, (message, text, (_, prefix)) in enumerate(
            zip(self.messages, texts, self.parsed.originals, strict=True)
        ):
            # kafka-python cannot write a header whose value is null.
            answer = self._answer(message, text, prefix, message.key, [(n, v or b"") for n, v in message.headers])
            if size_of(answer.value, answer.key, answer.headers) > self.limits.message_bytes:
                withdraw(results, {row: self._too_large})
                prefix = prefix if len(prefix) <= EXCERPT_BYTES else ""
                text = render_unscored(as_raw((message.value or b"")[:EXCERPT_BYTES]), prefix, self._too_large)
                text += render_no_bands(prefix, self.bands)
                key = message.key if len(message.key or b"") <= EXCERPT_BYTES else None
                answer = self._answer(message, text, prefix, key, [])
            answers.append(answer)
        return answers

    def _answer(self, message: Any, text: bytes, prefix: str, key: bytes | None, headers: list[Any]) -> Message:
        source = f',"{prefix}{SOURCE[0]}":{message.partition},"{prefix}{SOURCE[1]}":{message.offset}}}'
        if key is None and self.limits.needs_key:
            key = b"%d-%d" % (message.partition, message.offset)
        timestamp = message.timestamp if message.timestamp >= 0 else None
        if timestamp is not None and not self._earliest <= timestamp <= self._latest:
            headers, timestamp = [*headers, (TIMESTAMP_HEADER, b"%d" % timestamp)], None
        return Message(self.topic, text + source.encode(), key, headers, self.partition, timestamp)
