"""The choices that shape a network and its training."""

from dataclasses import dataclass

from fomostream.hscl.losses import RELATIONS

# The ways in which training can differ from the authors' code. docs/hscl.md has what each is worth.
DEPARTURES = ("hinge", "unmixed", "label-shares", "no-rotation-classifier")


@dataclass(frozen=True)
class Recipe:
    """`HSCLDetector` documents and checks each field."""

    encoder: str = "small"
    embedding_size: int = 32
    n_prototypes: int = 1
    relations: tuple[str, ...] = RELATIONS
    steps: int = 800
    epochs: int | None = None
    batch_size: int = 64
    learning_rate: float = 3e-3
    temperature: float = 0.2
    weight_threshold: float = 0.4
    image_size: int = 32
    min_crop: float = 0.8
    rotations: bool = True
    departures: tuple[str, ...] = ("hinge", "unmixed", "label-shares")
