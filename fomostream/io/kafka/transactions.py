"""Write messages and offsets in one transaction, and never wait for it without end.

kafka-python drops a transaction's request if the broker refuses the connection just then. Its caller waits on.
"""

import threading
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any

from kafka import KafkaProducer, OffsetAndMetadata, TopicPartition, errors

# The arguments of `KafkaProducer.send`.
Message = tuple[str, bytes | None, bytes | None, list[tuple[str, bytes]] | None, int, int | None]
Offsets = dict[TopicPartition, OffsetAndMetadata]

# Trying again cannot help with these.
FATAL = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.TransactionalIdAuthorizationFailedError,
    errors.ClusterAuthorizationFailedError,
    errors.MessageSizeTooLargeError,
    errors.KafkaConfigurationError,
    errors.InvalidSessionTimeoutError,
    errors.InvalidTransactionTimeoutError,
    errors.InvalidRecordError,
)


def commit(producer: KafkaProducer, messages: Iterable[Message], offsets: Offsets, generation: Any) -> None:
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
        raise next((future.exception for future in sent if isinstance(future.exception, FATAL)), error) from None
    except TimeoutError:
        raise errors.CommitFailedError("no answer within transaction_timeout_ms") from None


def close(producer: KafkaProducer) -> None:
    try:
        producer.close(timeout=1)
    except errors.KafkaTimeoutError:
        # `close` gives up at messages that it cannot flush, and leaves its thread running.
        producer._sender.force_close()
