"""The compiled time layer against its definition in torch."""

import numpy as np
import pytest
import torch

from fomostream.evidence import STATISTICS, STATISTICS_READ, VERSION, Trait
from fomostream.model.checkpoint import DEFAULT_CHECKPOINT as SHIPPED
from fomostream.model.checkpoint import Architecture, load_checkpoint, save_checkpoint
from fomostream.model.gating import TimeLayer
from fomostream.settings import Settings
from fomostream.stream.batches import process
from fomostream.stream.engine import Engine
from fomostream.stream.passes import Pass
from fomostream.stream.step import Do
from tests.helpers import autoregressive, records

READ = STATISTICS_READ[VERSION]


def random_layer(path, **shape):
    torch.manual_seed(0)
    layer = TimeLayer(architecture := Architecture(**shape))
    for weights in layer.parameters():
        weights.data += 0.2 * torch.randn_like(weights)
    weights = {name: array for name, array in load_checkpoint(SHIPPED).weights.items() if not name.startswith("time.")}
    save_checkpoint(path, architecture, weights | {f"time.{name}": w.numpy() for name, w in layer.state_dict().items()})
    return layer


@pytest.mark.parametrize("columns", [1, 5, 70])
@pytest.mark.parametrize(
    "shape",
    [
        {"time_width": 32},
        {"time_width": 8, "time_units": 5, "time_routers": 3},
        {"time_width": 48, "time_units": 40, "queries_read": "nothing"},
    ],
)
def test_the_kernels_give_the_definition_s_gates_and_logits(rng, tmp_path, columns, shape):
    layer, values = random_layer(path := tmp_path / "model", **shape), autoregressive(rng, 3000, columns)
    engine = Engine(Settings(model=str(path)))
    process(engine, key := engine.new_key(), records(values))
    done = Pass([key], [20], key.align(records(values[-1] + rng.normal(0, 3, (20, columns)))))
    done.evidence = np.empty((20, columns, 2 * STATISTICS), np.float32)
    done.run(Do.SCORE, engine.rules, engine.model)

    block, read = key.block, np.r_[:READ, STATISTICS : STATISTICS + READ]
    with torch.no_grad():
        gates = layer.encode(torch.tensor(block.columns["traits"].mT[None, :, :READ].copy()))
        scores = torch.nn.functional.softplus(layer(torch.tensor(done.evidence[None][..., read]), gates))
    np.testing.assert_allclose(block.columns["gates"].reshape(columns, -1)[:, read], gates.cells[0, 0], rtol=3e-4)
    np.testing.assert_allclose(done.outcomes["score"], scores[0], rtol=3e-4)


@torch.no_grad()
def test_more_evidence_never_lowers_a_score(tmp_path):
    layer = random_layer(tmp_path / "model", time_width=32)
    gates, evidence = layer.encode(torch.randn(1, 3, READ, len(Trait))), torch.randn(1, 200, 3, 2 * READ)
    assert (layer(evidence + 0.01 + (torch.rand_like(evidence) < 0.05), gates) > layer(evidence, gates)).all()


@torch.no_grad()
def test_a_gate_depends_on_how_the_other_statistics_behave(tmp_path):
    layer, traits = random_layer(tmp_path / "model", time_width=32), torch.randn(2, 1, READ, len(Trait))
    traits[1, :, 0] = traits[0, :, 0]
    first, second = layer.encode(traits).cells[:, 0, 0, 0].tolist()
    assert first != pytest.approx(second, rel=1e-3)
