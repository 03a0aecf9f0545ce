"""Checkpoint files: safetensors, with the architecture and a format version in the header."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from fomostream import evidence
from fomostream.errors import InputError

FORMAT = 2
DEFAULT_CHECKPOINT = Path(__file__).with_name("default.safetensors")
HEADER_KEY = "fomostream.checkpoint"


@dataclass(frozen=True)
class Architecture:
    """The shape of a network, as a recipe gives it and a checkpoint stores it."""

    embedding: Literal["geometric", "linear"] = "geometric"
    width: int = 64
    hidden: int = 128
    layers: int = 2
    heads: int = 4
    routers: int = 16
    # What queries attend to: the routers' summary, the context rows as in the paper, or nothing, as an ablation.
    queries_read: Literal["routers", "context", "nothing"] = "routers"
    norm_first: bool = True
    # The linear embedding's D.
    max_columns: int = 100
    # Features that the geometric embedding draws from each column.
    column_width: int = 32
    # The layer whose routers weigh time evidence, and the units that read it. With a width of 0 there is none, as in
    # format 1, and the evidence is mixed evenly.
    time_width: int = 0
    time_routers: int = 4
    time_units: int = 16


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A checkpoint file in memory. `fingerprint` is a hash of its bytes."""

    architecture: Architecture
    weights: dict[str, np.ndarray]
    recipe: dict[str, Any]
    fingerprint: str
    evidence: int  # the version that its time layer was trained on


def save_checkpoint(path: Path, architecture: Architecture, weights: dict[str, np.ndarray], **notes: Any) -> None:
    header = {"format": FORMAT, "evidence": evidence.VERSION, "architecture": asdict(architecture), **notes}
    path.write_bytes(safetensors.numpy.save(weights, {HEADER_KEY: json.dumps(header)}))


def load_checkpoint(path: Path) -> Checkpoint:
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})[HEADER_KEY])
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except KeyError:
        raise InputError(f"{path} is a safetensors file, but not a fomostream checkpoint") from None
    except (OSError, SafetensorError, ValueError) as error:
        raise InputError(f"cannot read the checkpoint {path}: {error}") from None
    if header["format"] > FORMAT:
        raise InputError(f"{path} has checkpoint format {header['format']}: upgrade fomostream to use it")
    if header.get("evidence", 1) > evidence.VERSION:
        raise InputError(
            f"{path} was trained on evidence of version {header['evidence']}: upgrade fomostream to use it"
        )
    return Checkpoint(
        Architecture(**header["architecture"]),
        weights,
        header.get("recipe", {}),
        hashlib.sha256(path.read_bytes()).hexdigest()[:12],
        header.get("evidence", 1),
    )
