"""The MLP behind an actor or a critic."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import nn

from torchrl_warp.policies import heads
from torchrl_warp.policies.interface import Interface


class Network(nn.Module):
    """From one group's observations, flattened and joined, to its distribution's arguments."""

    def __init__(self, interface: Interface, layers: Iterable[nn.Module]) -> None:
        super().__init__()
        self.interface, self.layers = interface, nn.Sequential(*layers)

    def forward(self, *inputs: torch.Tensor) -> Any:
        parts = []
        for (_, field), value in zip(self.interface.inputs, inputs, strict=False):
            flat = value.flatten(-len(field.shape)) if field.shape else value.unsqueeze(-1)
            parts.append(flat if field.dtype is float else flat.float())
        mask = inputs[-1] if len(inputs) > len(parts) else None
        outputs = self.layers(parts[0] if len(parts) == 1 else torch.cat(parts, -1))
        return heads.arguments(self.interface.action, outputs, mask)


def make_layers(widths: Sequence[int], activation: type[nn.Module], device: Any) -> list[nn.Module]:
    """Orthogonal weights and a near-uniform first policy, as is usual for PPO.

    They are drawn on the CPU, so that one seed gives the same actor on every device.
    """
    layers: list[nn.Module] = []
    for index, (inputs, outputs) in enumerate(itertools.pairwise(widths), 2):
        linear = nn.Linear(inputs, outputs, dtype=torch.float32, device="cpu")
        last = index == len(widths)
        nn.init.orthogonal_(linear.weight, 0.01 if last else 2**0.5)
        nn.init.zeros_(linear.bias)
        layers += [linear] if last else [linear, activation()]
    return [layer.to(device) for layer in layers]
