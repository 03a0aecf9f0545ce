"""A key's own columns, or its series' labels, as Prometheus labels that no other can be mistaken for."""

import re

from fomostream.schema.keys import key_parts

LONGEST_LABEL = 200
# Ours, and then those that Prometheus adds or gives a meaning.
RESERVED = {"id", "kind", "key", "group", "column", "severity", "direction", "unit", "text"}
RESERVED |= {"job", "instance", "alertname", "alertstate", "le", "quantile"}
# As Prometheus itself renames a scraped label that is in its way.
PREFIX = "exported_"


def key_labels(key_column: str | None, key: str) -> dict[str, str]:
    """A name that needs no change never gives way to one that does."""
    parts = {} if key_column is None else key_parts(key_column, key)
    labels = {name: label_text(text) for name, text in parts.items() if _is_usable(name)}
    for given in sorted(parts.keys() - labels.keys()):
        name = re.sub(r"\W", "_", given, flags=re.ASCII)
        while name in labels or not _is_usable(name):
            name = PREFIX + name
        labels[name] = label_text(parts[given])
    return labels


def label_text(text: str, longest: int | None = LONGEST_LABEL) -> str:
    """One byte that is not UTF-8 would fail the whole scrape."""
    return text[:longest].encode(errors="backslashreplace").decode()


def _is_usable(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not name.startswith("__") and name not in RESERVED
