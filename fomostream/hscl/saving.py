"""Model files: safetensors, in the checksummed container that stream state uses, with a format of their own."""

import json
from dataclasses import asdict
from typing import Any

import torch

from fomostream.errors import InputError
from fomostream.hscl.images import Images
from fomostream.hscl.model import Model
from fomostream.hscl.recipe import Recipe
from fomostream.hscl.vectors import Vectors
from fomostream.state.container import pack, unpack

FORMAT = 1


def dump_model(model: Model, notes: dict[str, Any]) -> bytes:
    kind = "images" if isinstance(model.inputs, Images) else "vectors"
    header = {"hscl": FORMAT, "inputs": kind, "recipe": asdict(model.recipe), "notes": notes}
    arrays = {f"inputs.{name}": array for name, array in vars(model.inputs).items()}
    arrays |= {f"network.{name}": tensor.numpy(force=True) for name, tensor in model.network.state_dict().items()}
    # A parameter search hands over NumPy's numbers, which JSON does not know.
    return pack(json.loads(json.dumps(header, default=lambda value: value.tolist())), arrays)


def load_model(blob: bytes) -> tuple[Model, dict[str, Any]]:
    """The model, and the notes that were saved with it."""
    _, header, arrays = unpack(blob)
    if "hscl" not in header:
        raise InputError("it is a fomostream file of another kind")
    if header["hscl"] > FORMAT:
        raise InputError(f"it has format {header['hscl']}, which needs a newer fomostream")

    def group(prefix: str) -> dict[str, Any]:
        return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}

    inputs = (Images if header["inputs"] == "images" else Vectors)(**group("inputs."))
    # The first weights are random, and loading must not move the caller's generator.
    with torch.random.fork_rng([]):
        model = Model.untrained(inputs, Recipe(**header["recipe"]))
    model.network.load_state_dict({name: torch.tensor(array) for name, array in group("network.").items()})
    return model, header["notes"]
