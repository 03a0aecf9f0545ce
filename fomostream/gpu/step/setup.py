"""What a tick is given beside the blocks and the records. A graph has all of it built in."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

from torch import Tensor

from fomostream.gpu.step.fields import Fields

# What `score` works out and `commit` takes in. Its names are those of `block.pending`.
Pending = SimpleNamespace


class Setup(NamedTuple):
    """It is the same for all the keys of a tick."""

    rules: SimpleNamespace  # the fields of RULES, as plain numbers
    capacity: int
    context_size: int
    zone: Tensor
    weights: "Weights"
    search: Callable[..., Tensor]  # `matches.search`, or its fused twin
    bridge: int  # the most slots of a calendar that one record can fill
    may_dismiss: bool  # whether any record is like a dismissed alarm
    has_inputs: bool  # whether `given` goes up with the rows


class Weights(NamedTuple):
    """TIME_WEIGHTS: its arrays on the device, and its sizes on the host."""

    arrays: Fields
    statistics: int
    width: int
    heads: int
    routers: int
    units: int
