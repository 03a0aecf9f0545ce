"""Checkpoint files: safetensors, with the architecture and a format version in the header."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from fomostream.errors import InputError

FORMAT = 1
DEFAULT_CHECKPOINT = Path(__file__).with_name("default.safetensors")
HEADER_KEY = "fomostream.checkpoint"


@dataclass(frozen=True)
class Architecture:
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


@dataclass(frozen=True, eq=False)
class Checkpoint:
    architecture: Architecture
    weights: dict[str, np.ndarray]
    fingerprint: str


def save_checkpoint(path: Path, architecture: Architecture, weights: dict[str, np.ndarray], **notes: Any) -> None:
    header = {"format": FORMAT, "architecture": asdict(architecture), **notes}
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
    return Checkpoint(
        Architecture(**header["architecture"]), weights, hashlib.sha256(path.read_bytes()).hexdigest()[:12]
    )
