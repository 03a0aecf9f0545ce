"""What a fleet's keys know of each other, as a header entry and arrays, and back."""

from typing import Any

import numpy as np

from fomostream.peers.fleet import Peers
from fomostream.peers.window import Window
from fomostream.schema.cells import Records
from fomostream.schema.roles import Role
from fomostream.schema.schema import Schema
from fomostream.signals.curves import Curves
from fomostream.state.container import Arrays


def dump_peers(peers: Peers) -> tuple[dict[str, Any], Arrays]:
    schema, context = peers.window.schema, peers.context
    roles = schema and {name: role.name for name, role in schema.roles.items()}
    entry = {
        "censuses": [peers.censuses, peers.until_census],
        "schema": schema and [roles, schema.zone, schema.day_first, schema.inputs],
        "numbers": peers.window.numbers,
        "context": context and [context.names, list(context.labels.items())],
        "borrowers": peers.borrowers,
        "excused": sorted(peers.excused),
        "noises": peers.noises,
        "history": list(peers.history),
        "allowed": {name: allowed.tolist() for name, allowed in peers.allowed.items()},
    }
    arrays = {"window": peers.window.rows(), "history": np.array([*peers.history.values()])}
    arrays |= ({"context": context.values} if context else {}) | (peers.curves._asdict() if peers.curves else {})
    return entry, {f"peers.{name}": array for name, array in arrays.items()}


def restore_peers(peers: Peers, entry: dict[str, Any], arrays: Arrays) -> None:
    own = {name.removeprefix("peers."): array.copy() for name, array in arrays.items() if name.startswith("peers.")}
    peers.censuses, peers.until_census = entry["censuses"]
    if entry["schema"]:
        roles, zone, day_first, inputs = entry["schema"]
        schema = Schema.of({name: Role[role] for name, role in roles.items()}, zone, day_first, inputs=tuple(inputs))
        peers.window = Window(schema, entry["numbers"], [own["window"]])
    if entry["context"]:
        names, labels = entry["context"]
        peers.context = Records(tuple(names), own["context"], dict(labels))
    peers.curves = Curves(*(own[name] for name in Curves._fields)) if "weights" in own else None
    peers.borrowers, peers.history = entry["borrowers"], dict(zip(entry["history"], own["history"], strict=True))
    peers.excused, peers.noises = set(entry["excused"]), entry["noises"]
    peers.allowed = {name: np.array(allowed) for name, allowed in entry["allowed"].items()}
