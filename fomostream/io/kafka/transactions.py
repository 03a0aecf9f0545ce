"""Write messages and offsets in one transaction, and never wait for it without end.

kafka-python drops a transaction's request if the broker refuses the connection just then. Its caller waits on.
"""

import threading
from concurrent.futures import Future
from typing import Any, NamedTuple

from kafka import KafkaProducer, OffsetAndMetadata, TopicPartition, errors

Offsets = dict[TopicPartition, OffsetAndMetadata]

# Trying again cannot help with these.
FATAL = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.TransactionalIdAuthorizationFailedError,
    errors.ClusterAuthorizationFailedError,
    errors.KafkaConfigurationError,
    errors.InvalidSessionTimeoutError,
    errors.InvalidTransactionTimeoutError,
    errors.InvalidGroupIdError,
)
TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)
_OF_A_MESSAGE = (*TOO_LARGE, errors.InvalidTimestampError, errors.InvalidRecordError)
# Upper bounds on what the protocol adds to a message that is alone in its batch, and to each header.
FRAMING_BYTES, HEADER_BYTES = 128, 10


class Message(NamedTuple):
    """The arguments of `KafkaProducer.send`."""

    topic: str
    value: bytes | None
    key: bytes | None
    headers: list[tuple[str, bytes]]
    partition: int
    timestamp_ms: int | None = None


class Refused(errors.KafkaError):
    """The broker will never take one of a transaction's messages."""

    def __init__(self, error: Exception, message: Message) -> None:
        self.error, self.topic, self.size = error, message.topic, size_of(message.value, message.key, message.headers)

    def __str__(self) -> str:
        return f"the topic {self.topic!r} refuses a message: {self.error}"


class Blocked(errors.KafkaError):
    """A transaction has stayed open for far longer than the broker should let it."""

    def __str__(self) -> str:
        return f"an open transaction blocks {self.args[0]}. If that lasts, run kafka-transactions.sh find-hanging"


def size_of(value: bytes | None, key: bytes | None, headers: list[tuple[str, bytes]]) -> int:
    in_headers = sum(HEADER_BYTES + len(name.encode()) + len(text or b"") for name, text in headers) if headers else 0
    return FRAMING_BYTES + len(value or b"") + len(key or b"") + in_headers


def commit(producer: KafkaProducer, messages: list[Message], offsets: Offsets, generation: Any) -> None:
    """After an error the outcome is unknown, until a new producer with the same id settles it."""
    producer.begin_transaction()
    sent: list[Any] = []
    outcome: Future[None] = Future()

    def finish() -> None:
        try:
            producer.send_offsets_to_transaction(offsets, generation)
            producer.commit_transaction()
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    try:
        for message in messages:
            sent.append(producer.send(*message))
        # Not an executor, which would wait for a stuck thread at exit.
        threading.Thread(target=finish, daemon=True).start()
        # By then the broker has given the transaction up.
        outcome.result(producer.config["transaction_timeout_ms"] / 1000)
    except errors.KafkaError as error:
        for message, future in zip(messages, sent, strict=False):
            if isinstance(future.exception, _OF_A_MESSAGE):
                raise Refused(future.exception, message) from None
        raise next((future.exception for future in sent if isinstance(future.exception, FATAL)), error) from None
    except TimeoutError:
        raise errors.CommitFailedError("no answer within transaction_timeout_ms") from None


def close(producer: KafkaProducer) -> None:
    try:
        producer.close(timeout=1)
    except errors.KafkaTimeoutError:
        # `close` gives up at messages that it cannot flush, and leaves its thread running.
        producer._sender.force_close()
