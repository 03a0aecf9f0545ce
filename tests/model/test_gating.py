from dataclasses import replace

import numpy as np
import pytest
import torch

from fomostream.compiled.lanes import padded
from fomostream.evidence import STATISTICS, TIME_EVIDENCE, Trait
from fomostream.model.checkpoint import DEFAULT_CHECKPOINT, load_checkpoint
from fomostream.model.gating import TimeLayer
from fomostream.model.kernels.gating import GateEncoder, weigh

SHIPPED = load_checkpoint(DEFAULT_CHECKPOINT)


def inputs(rng, columns):
    shapes = [(columns, STATISTICS, len(Trait)), 2, (200, TIME_EVIDENCE, padded(columns))]
    return *(rng.normal(size=shape).astype(np.float32) for shape in shapes), rng.normal(0, 6, 200)


@pytest.mark.parametrize("queries_read", ["routers", "nothing"])
@pytest.mark.parametrize(("columns", "units"), [(1, 16), (5, 3), (40, 16)])
@torch.no_grad()
def test_the_kernel_equals_the_torch_definition(rng, columns, units, queries_read):
    torch.manual_seed(0)
    architecture = replace(SHIPPED.architecture, time_units=units, queries_read=queries_read)
    layer = TimeLayer(architecture)
    for weights in layer.parameters():
        weights += 0.2 * torch.randn_like(weights)
    weights = {f"time.{name}": tensor.numpy() for name, tensor in layer.state_dict().items()}
    traits, table_traits, evidence, table_logits = inputs(rng, columns)
    weighing = GateEncoder(replace(SHIPPED, architecture=architecture, weights=weights)).encode(traits, table_traits)
    gates = layer.encode(torch.tensor(traits)[None], torch.tensor(table_traits)[None])
    defined = layer(torch.tensor(evidence[:, :, :columns]).mT[None], torch.tensor(table_logits).float()[None], gates)
    np.testing.assert_allclose(weigh(weighing, evidence, table_logits), defined[0], rtol=1e-3, atol=1e-3)


def test_more_evidence_never_lowers_a_score(rng):
    traits, table_traits, evidence, table_logits = inputs(rng, 3)
    weighing = GateEncoder(SHIPPED).encode(traits, table_traits)
    more = evidence + (rng.random(evidence.shape) < 0.05) * np.float32(1)
    assert np.all(weigh(weighing, more, table_logits + rng.random(200)) > weigh(weighing, evidence, table_logits))


def test_a_gate_depends_on_how_the_other_statistics_behave(rng):
    traits, table_traits = inputs(rng, 1)[:2]
    other = traits.copy()
    other[:, 1:] = rng.normal(size=other[:, 1:].shape)
    first, second = (GateEncoder(SHIPPED).encode(each, table_traits).gates[0, 0] for each in (traits, other))
    assert first != pytest.approx(second, rel=1e-3)
