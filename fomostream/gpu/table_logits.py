"""The table layers in torch: on a GPU, and for architectures that have no compiled kernel."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fomostream.gpu.devices import Device, Launch, load_network
from fomostream.gpu.passes import SMALLEST_CONTEXT, Cost, padded_size, plan, runs
from fomostream.gpu.resident import Resident
from fomostream.model.embedding import Described
from fomostream.model.kernels.copies import copied
from fomostream.model.kernels.table_evidence import place
from fomostream.model.network import Encoding, RouterPFN
from fomostream.model.quantiles import QuantileInput
from fomostream.model.scorer import Scorer
from fomostream.model.table_evidence import Geometries, describe, padded_geometry


class _Table(NamedTuple):
    """A scorer's context on a device."""

    resident: Resident
    cost: Cost
    quantiles: QuantileInput | None  # for the linear embedding


def table_logits(device: Device, scorers: Sequence[Scorer], owners: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`owners` has the scorer of each row. A copy of a context row is not its own neighbour."""
    network, logits = load_network(scorers[0].model.checkpoint, device.name), np.empty(len(rows))
    for scorer in scorers:
        if device.name not in scorer.in_torch:
            scorer.in_torch[device.name] = _encode(device, network, scorer)
    tables: list[_Table] = [scorer.in_torch[device.name] for scorer in scorers]
    each = []
    for key, run in runs(owners):
        theirs = copied(scorers[key].originals, rows[run])
        if quantiles := tables[key].quantiles:
            each.append(
                (quantiles(rows[run]), place(scorers[key].geometry.marginals, rows[run], theirs, False)[1].beyond)
            )
        else:
            each.append((rows[run], theirs))
    inputs = [np.concatenate(parts) for parts in zip(*each, strict=True)]
    function = _linear if tables[0].quantiles else _geometric
    for keys, at, real in plan(owners, [table.cost for table in tables]):
        launch = Launch(function, (network,), [tables[key].resident for key in keys], [part[at] for part in inputs])
        logits[at[real]] = device.run(launch)[0][real]
    return logits


def _geometric(network: RouterPFN, context: tuple[Geometries, Encoding], rows: Tensor, own: Tensor) -> tuple[Tensor]:
    described = describe(context[0], rows, own)
    return (network(described, context[1]) + described.beyond,)


def _linear(network: RouterPFN, encoding: Encoding, rows: Tensor, beyond: Tensor) -> tuple[Tensor]:
    return (network(rows, encoding) + beyond,)


def _encode(device: Device, network: RouterPFN, scorer: Scorer) -> _Table:
    shape, (n, d) = scorer.model.checkpoint.architecture, scorer.context.shape
    size, quantiles = padded_size(n, SMALLEST_CONTEXT), None
    sources = size if shape.queries_read == "context" else shape.routers
    per_row = 32 * shape.width + 8 * shape.hidden + 12 * shape.heads * sources
    if shape.embedding == "geometric":
        # The search, and then the cells.
        per_row += 16 * size + (400 + 12 * shape.column_width) * d
        geometry = Geometries(*(device.upload(array[None]) for array in padded_geometry(scorer.geometry, size)))
        sample, parts = scorer.geometry.neighbourhood.sample, []
        for _, at, real in plan(np.zeros(len(sample), int), [Cost(None, 0, per_row)]):
            own = sample[at[real]][None]
            parts.append(describe(geometry, device.upload(scorer.context[own]), device.upload(own))[:3])
        columns, rows, beyond = (torch.cat(each, 1) for each in zip(*parts, strict=True))
        resident = Resident((geometry, network.encode(Described(columns, rows, beyond, geometry.traits))), device.name)
    else:
        quantiles = QuantileInput(scorer.context, shape.max_columns, scorer.seed)
        resident = Resident(network.encode(device.upload(quantiles(scorer.context)[None])), device.name)
    # A pass copies the block, and parts of it again in double precision.
    return _Table(resident, Cost(resident.kind, 2 * resident.bytes, per_row), quantiles)
