"""Messages name the user's columns and keys, which must not be able to steer a terminal or forge a line of a log."""

import logging
import re

# Control characters, line separators, and those that turn the direction of text.
_STEERING = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _STEERING.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


class _Formatter(logging.Formatter):
    """One line for each message."""

    def format(self, record: logging.LogRecord) -> str:
        return f"fomostream: {printable(record.getMessage())}"


def log_to_stderr() -> None:
    handler, log = logging.StreamHandler(), logging.getLogger("fomostream")
    handler.setFormatter(_Formatter())
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
