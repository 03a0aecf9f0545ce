"""Incidents from where a run keeps them, whether it is running or not."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from fomostream.errors import InputError
from fomostream.incident import Severity
from fomostream.paging.groups import Groups
from fomostream.paging.ledger import REMEMBERED
from fomostream.state.container import read_containers, unpack
from fomostream.state.inbox import STATE_FILE, waiting_verdicts
from fomostream.state.pagers import load_incidents
from fomostream.ui.entries import Entry, entry, in_order

if TYPE_CHECKING:
    from fomostream.io.kafka.cluster import Cluster


def incidents_in_folder(folder: Path) -> list[Entry]:
    """As of the last save, but with any verdicts that wait."""
    try:
        with (folder / STATE_FILE).open("rb") as file:
            header = unpack(next(read_containers(file), b"")).header
    except FileNotFoundError:
        raise InputError(f"{folder} holds no state") from None
    except InputError as error:
        raise InputError(f"cannot read the state in {folder}: {error}") from None
    incidents = load_incidents(header.get("pager", {}).get("incidents", []), Groups())
    waiting = dict(waiting_verdicts(folder).values())
    entries = (entry(each, header["settings"]["key"]) for each in in_order(incidents))
    return [each | {"verdict": waiting.get(each["id"], each["verdict"])} for each in entries]


def incidents_in_topic(cluster: "Cluster") -> list[Entry]:
    """The last line of each."""
    from fomostream.io.kafka.verdicts import committed, verdicts_so_far

    opened, closed = dict[str, Entry](), dict[str, Entry]()
    for message in committed(cluster, cluster.incident_topic):
        try:
            line = json.loads(message.value)
            # An earlier release wrote no severity and no group, and paged for each.
            id = line["id"]
            line |= {"severity": line.get("severity", Severity.CRITICAL.value), "group": line.get("group", id)}
        except (ValueError, LookupError, TypeError):
            continue
        opened.pop(id, None)
        closed.pop(id, None)
        (closed if line.get("resolution") else opened)[id] = line
        if len(closed) > REMEMBERED:
            del closed[next(iter(closed))]
    ranked = sorted(opened.values(), key=lambda line: line["severity"] == Severity.CRITICAL)[::-1]
    verdicts = verdicts_so_far(cluster)
    return [line | {"verdict": verdicts.get(line["id"])} for line in (*ranked, *reversed(closed.values()))]
