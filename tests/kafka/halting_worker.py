"""`fomostream` with tiny transactions. It sends itself the signal HALT before its third that holds state alone."""

import os
import signal
from itertools import count

from fomostream.cli import main
from fomostream.io.kafka import partitions, state_log, transactions, worker
from fomostream.state import streams

pieces = count(1)


def commit(producer, messages, *rest):
    is_piece = len(messages) > 1 and all(message.topic.endswith(".state") and message.value for message in messages)
    if is_piece and next(pieces) == 3 and (name := os.environ.get("HALT")):
        os.kill(os.getpid(), signal.Signals[name])
    transactions.commit(producer, messages, *rest)


if __name__ == "__main__":
    state_log.UPKEEP_BYTES, state_log.CHUNK_BYTES, state_log.LEAST_JOURNAL_BYTES = 6000, 3000, 0
    # Records have been fetched, and wait in the client, while a snapshot is written.
    streams.PART_BYTES, partitions.BATCH_RECORDS = 10_000, 400
    worker.commit = commit
    main(prog_name="fomostream")
