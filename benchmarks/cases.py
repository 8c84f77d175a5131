"""What is benchmarked."""

from dataclasses import dataclass, field
from typing import Any

import torch

import torchrl_warp as tw

HIDDEN = (64, 64)
_BATCH_BYTES = {"cpu": 400 << 20, "cuda": 8 << 30}


@dataclass(frozen=True)
class Case:
    """An environment at one size, under one kind of policy: "random", "mlp" or "torch"."""

    env: str
    num_envs: int
    config: dict[str, Any] = field(default_factory=dict)
    policy: str = "random"
    steps: int | None = None

    def make(self, device: torch.device) -> tw.Env:
        return tw.make(self.env, self.num_envs, device=device, seed=0, **self.config)

    def horizon(self, env: tw.Env) -> int:
        """Steps per batch: 100, or fewer where the batch would be very large."""
        fitting = _BATCH_BYTES[env.device.type] // (self.num_envs * env.engine.layout.step_bytes)
        return self.steps or max(min(100, fitting), 1)


def default_cases(device: torch.device) -> list[Case]:
    large = 65_536 if device.type == "cpu" else 2**20
    return [
        Case("Pendulum", 64),
        Case("Pendulum", 4096),
        Case("Pendulum", large),
        *(
            Case(name, num_envs)
            for name in ("CartPole", "Acrobot", "MountainCar", "MountainCarContinuous")
            for num_envs in (4096, large)
        ),
        Case("TagGridWorld", 4096, {"num_taggers": 4}),
        Case("TagGridWorld", large // 1024, {"num_taggers": 100}),
    ]
