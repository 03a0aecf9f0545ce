"""Router attention (FoMo-0D, section 3.3).

A few learned routers gather from the context rows and distribute back, so cost is linear in the context. Queries read
from the context and never from each other, so a context is encoded once and then serves any number of them.

Shapes: b tasks, r rows.
"""

from collections.abc import Callable

from torch import Tensor, nn, randn
from torch.nn.functional import scaled_dot_product_attention

from fomostream.model.checkpoint import Architecture

# Keys and values, each (b, heads, sources, width / heads).
Memory = tuple[Tensor, Tensor]


class Attention(nn.Module):
    """Multi-head attention whose keys and values are made once, and then serve any readers."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))

    def remember(self, sources: Tensor) -> Memory:
        return self._split(self.key(sources)), self._split(self.value(sources))

    def forward(self, readers: Tensor, memory: Memory) -> Tensor:
        read = scaled_dot_product_attention(self._split(self.query(readers)), *memory)
        return self.out(read.transpose(1, 2).flatten(2))

    def _split(self, tokens: Tensor) -> Tensor:
        return tokens.unflatten(-1, (self.heads, -1)).transpose(1, 2)


class RouterLayer(nn.Module):
    """Attention through the routers, and then a feed-forward block."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width, heads, hidden = architecture.width, architecture.heads, architecture.hidden
        self.norm_first, self.queries_read = architecture.norm_first, architecture.queries_read
        self.routers = nn.Parameter(randn(architecture.routers, width))
        self.gather, self.distribute = Attention(width, heads), Attention(width, heads)
        # A new layer starts by passing rows through, which lets the embedding learn first.
        nn.init.zeros_(self.distribute.out.weight)
        if self.queries_read == "context":
            self.cross = Attention(width, heads)
        self.attention_norm, self.feed_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.widen, self.narrow = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def encode(self, context: Tensor) -> tuple[Tensor, Memory | None]:
        """The context (b, r, width) after this layer, and the memory that queries read in it."""
        if self.queries_read == "nothing":
            return context, None
        summary = self.summarise(context)
        context = self._add(context, self.attention_norm, lambda rows: self.distribute(rows, summary))
        return self._feed(context), self.cross.remember(context) if self.queries_read == "context" else summary

    def summarise(self, context: Tensor) -> Memory:
        """What the routers gather from the context."""
        sources = self.attention_norm(context) if self.norm_first else context
        routers = self.routers.expand(len(context), -1, -1)
        return self.distribute.remember(routers + self.gather(routers, self.gather.remember(sources)))

    def forward(self, queries: Tensor, memory: Memory | None) -> Tensor:
        if memory is not None:
            attention = self.cross if self.queries_read == "context" else self.distribute
            queries = self._add(queries, self.attention_norm, lambda rows: attention(rows, memory))
        return self._feed(queries)

    def _feed(self, rows: Tensor) -> Tensor:
        return self._add(rows, self.feed_norm, lambda rows: self.narrow(self.widen(rows).relu()))

    def _add(self, rows: Tensor, norm: nn.Module, block: Callable[[Tensor], Tensor]) -> Tensor:
        return rows + block(norm(rows)) if self.norm_first else norm(rows + block(rows))
