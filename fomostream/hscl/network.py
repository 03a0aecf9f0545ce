"""The encoders, and the network that puts a projection head and prototypes on one."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

WIDTH, GRID = 128, 4


class Network(nn.Module):
    """Maps samples to unit vectors, and owns the prototypes."""

    def __init__(self, encoder: nn.Module, width: int, embedding_size: int, n_prototypes: int) -> None:
        super().__init__()
        self.encoder, self.width = encoder, width
        self.head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, embedding_size))
        self.directions = nn.Parameter(normalize(torch.randn(n_prototypes, embedding_size)))

    @property
    def prototypes(self) -> Tensor:
        return normalize(self.directions)

    def forward(self, samples: Tensor) -> Tensor:
        return self.project(self.encoder(samples))

    def project(self, features: Tensor) -> Tensor:
        # Cosines need more digits than mixed precision has.
        return normalize(self.head(features).to(self.directions.dtype))


class Residual(nn.Module):
    """ResNet's basic block."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.body = nn.Sequential(_convolution(inputs, outputs, stride), nn.ReLU(), _convolution(outputs, outputs))
        self.shortcut = nn.Identity() if stride == 1 else _convolution(inputs, outputs, stride, kernel=1)

    def forward(self, maps: Tensor) -> Tensor:
        return (self.body(maps) + self.shortcut(maps)).relu()


def mlp(inputs: int) -> tuple[nn.Module, int]:
    """Each encoder comes with the width of its output."""
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.ReLU()), WIDTH


def convnet(channels: int) -> tuple[nn.Module, int]:
    """Three strided layers, which a CPU can afford. So few see little of an image, so a dense layer reads the grid."""
    layers: list[nn.Module] = []
    for widths in pairwise((channels, 16, 32, 64)):
        layers += [_convolution(*widths, stride=2), nn.ReLU(inplace=True)]
    layers += [nn.AdaptiveAvgPool2d(GRID), nn.Flatten(), nn.Linear(64 * GRID**2, WIDTH, bias=False)]
    return nn.Sequential(*layers, nn.BatchNorm1d(WIDTH), nn.ReLU()), WIDTH


def resnet18(channels: int) -> tuple[nn.Module, int]:
    """In its form for small images: a 3 x 3 stem, and no max-pooling."""
    blocks = [Residual(*widths) for widths in pairwise((64, 64, 64, 128, 128, 256, 256, 512, 512))]
    return nn.Sequential(_convolution(channels, 64), nn.ReLU(), *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten()), 512


def _convolution(inputs: int, outputs: int, stride: int = 1, kernel: int = 3) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))
