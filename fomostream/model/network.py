"""The router PFN. Its table layers turn a row's table evidence into a logit. Where rows have an order, its time layer
turns the time evidence into another.

Shapes: b tasks, r rows.
"""

from typing import Any, NamedTuple

from torch import Tensor, nn

from fomostream.model.attention import Memory, RouterLayer
from fomostream.model.checkpoint import Architecture
from fomostream.model.embedding import Described, GeometricEmbedding, LinearEmbedding
from fomostream.model.gating import TimeLayer

Rows = Described | Tensor


class Encoding(NamedTuple):
    """What the table layers make of a context."""

    embedding: Any
    memories: list[Memory | None]


class RouterPFN(nn.Module):
    """The definition of the whole network. `kernels` holds its compiled twin."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        geometric = architecture.embedding == "geometric"
        self.embedding = GeometricEmbedding(architecture) if geometric else LinearEmbedding(architecture)
        self.layers = nn.ModuleList(RouterLayer(architecture) for _ in range(architecture.layers))
        self.head, self.logit = nn.Linear(architecture.width, architecture.hidden), nn.Linear(architecture.hidden, 1)
        if architecture.time_width:
            self.time = TimeLayer(architecture)

    def encode(self, context: Any) -> Encoding:
        fitted, tokens = self.embedding.fit(context)
        memories = []
        layer: Any
        for layer in self.layers:
            tokens, memory = layer.encode(tokens)
            memories.append(memory)
        return Encoding(fitted, memories)

    def forward(self, queries: Rows, encoding: Encoding) -> Tensor:
        """The table logits (b, r)."""
        tokens = self.embedding(queries, encoding.embedding)
        for layer, memory in zip(self.layers, encoding.memories, strict=True):
            tokens = layer(tokens, memory)
        return self.logit(self.head(tokens).relu())[..., 0]
