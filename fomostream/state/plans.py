"""Plans as a header entry of a journal, and back."""

from typing import Any

from fomostream.stream.plans import Plans, Window


def dump_plans(plans: Plans | None) -> dict[str, Any] | None:
    return None if plans is None else {"key": plans.key, "windows": plans.windows}


def load_plans(entry: dict[str, Any] | None) -> Plans | None:
    if entry is None:
        return None
    windows = (Window(*each) for each in entry["windows"])
    return Plans(
        (each._replace(selector=tuple((name, value) for name, value in each.selector)) for each in windows),
        entry["key"],
    )
