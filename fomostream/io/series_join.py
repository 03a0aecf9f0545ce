"""Several named queries, and their series joined into one record for each set of labels and step."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fomostream.errors import InputError
from fomostream.schema.keys import SERIES, key_parts, spell_labels

TIME = "time"
# A label that says which metric a series is of, and so can never be equal in two queries.
METRIC_NAME = "__name__"


def schema_of(names: list[str]) -> pa.Schema:
    return pa.schema({TIME: pa.timestamp("ms", "UTC"), SERIES: pa.string()} | dict.fromkeys(names, pa.float64()))


def joined(tables: Mapping[str, pa.Table]) -> pa.Table:
    """Each has the records of one query. The result is in their order too: by time and then by series."""
    whole = pa.concat_tables(tables.values())
    coded = whole[SERIES].combine_chunks().dictionary_encode()
    names = coded.dictionary.sort()
    owners = pc.index_in(coded.dictionary, names).take(coded.indices).to_numpy()
    times, steps = np.unique(whole[TIME].cast(pa.int64()).to_numpy(), return_inverse=True)
    places, rows = np.unique(steps * len(names) + owners, return_inverse=True)
    values = np.full((len(tables), len(places)), np.nan)
    queries = np.repeat(np.arange(len(tables)), [len(table) for table in tables.values()])
    values[queries, rows] = whole["value"].to_numpy()
    steps, owners = np.divmod(places, max(len(names), 1))
    columns = [times[steps], names.take(owners), *(pa.array(own, mask=np.isnan(own)) for own in values)]
    return pa.table(columns, schema=schema_of(list(tables)))


class Matching:
    """Whether the series of a run's queries ever meet."""

    def __init__(self, names: list[str]) -> None:
        # Of each query, a series for each set of label names that it has given.
        self._examples: dict[str, dict[frozenset[str], str]] = {name: {} for name in names}
        self._matched: set[str] = set()

    @property
    def empty(self) -> list[str]:
        return [name for name, examples in self._examples.items() if not examples]

    def see(self, series: Mapping[str, list[str]]) -> None:
        """Those of each query in one answer."""
        for name, own in series.items():
            for text in own:
                self._examples[name].setdefault(frozenset(key_parts(SERIES, text)), text)
        for one, other in combinations(series, 2):
            if not set(series[one]).isdisjoint(series[other]):
                self._matched |= {one, other}

    def trouble(self, is_final: bool) -> str | None:
        """Labels of other names never match. Whether their values do is known once the history `is_final`."""
        given = {name: examples for name, examples in self._examples.items() if examples}
        for examples in given.values():
            for labels, text in examples.items():
                for name in sorted(labels & self._examples.keys()):
                    return f"the query name {name} is also a label of {text}. Give the query another name"
        for (one, ours), (other, theirs) in combinations(given.items(), 2):
            if ours.keys().isdisjoint(theirs) or (is_final and not self._matched >= {one, other}):
                return (
                    f"the series of the queries {one} and {other} never match: {one} has {min(ours.values())}, and "
                    f"{other} has {min(theirs.values())}. Give them equal labels, as with sum by (...) or label_replace"
                )
        return None


def without_metric_names(name: str, result: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The series of one named query, as they are matched."""
    seen: dict[str, str] = {}
    for series in result:
        whole = spell_labels(series["metric"])
        series["metric"].pop(METRIC_NAME, None)
        if (other := seen.setdefault(spell_labels(series["metric"]), whole)) != whole:
            raise InputError(f"the query {name} gives both {other} and {whole}. Give each metric a query of its own")
    return result
