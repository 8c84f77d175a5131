"""What is benchmarked."""

from dataclasses import dataclass, field
from typing import Any

import torch

import torchrl_warp as tw

HIDDEN = (64, 64)
_BATCH_BYTES = {"cpu": 400 << 20, "cuda": 8 << 30}

# WarpDrive's training configuration of TagContinuous.
WARPDRIVE_TAG: dict[str, Any] = {
    "num_taggers": 10,
    "num_runners": 100,
    "grid_length": 20.0,
    "episode_length": 500,
    "max_acceleration": 0.1,
    "min_acceleration": -0.1,
    "max_turn": 2.356,
    "min_turn": -2.356,
    "num_acceleration_levels": 20,
    "num_turn_levels": 20,
    "use_full_observation": False,
    "num_other_agents_observed": 10,
    "tagging_distance": 0.02,
    "tag_reward_for_tagger": 10.0,
    "tag_penalty_for_runner": -10.0,
}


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


def crowded_tag(agents: int) -> dict[str, Any]:
    """WarpDrive's game at another size, with the same density and tag radius. Tagged runners
    stay, so that the density does too."""
    scale = (agents / 110) ** 0.5
    return WARPDRIVE_TAG | {
        "num_taggers": agents // 11,
        "num_runners": agents - agents // 11,
        "grid_length": 20 * scale,
        "tagging_distance": 0.02 / scale,
        "runner_exits_game_after_tagged": False,
    }


CLASSIC = ("Pendulum", "CartPole", "Acrobot", "MountainCar", "MountainCarContinuous")


def quick_cases(device: torch.device) -> list[Case]:
    """Every environment once or twice."""
    scale = 1 if device.type == "cpu" else 16
    return [
        *(Case(name, 4096 * scale) for name in CLASSIC),
        Case("TagGridWorld", 4096 * scale, {"num_taggers": 4}, steps=32),
        Case("TagGridWorld", 64 * scale, {"num_taggers": 100}, steps=8),
        Case("TagContinuous", 64 * scale, WARPDRIVE_TAG, steps=32),
    ]


def all_cases(device: torch.device) -> list[Case]:
    large = 65_536 if device.type == "cpu" else 2**20
    return [
        Case("Pendulum", 64),
        *(Case(name, num_envs) for name in CLASSIC for num_envs in (4096, large)),
        *(Case("CartPole", num_envs, policy="mlp") for num_envs in (64, 4096)),
        *(Case("TagGridWorld", 4096, {"num_taggers": 4}, policy) for policy in ("random", "mlp")),
        Case("TagGridWorld", large // 1024, {"num_taggers": 100}),
        Case("TagContinuous", 4096, {"num_taggers": 3, "num_runners": 1}),
        Case("TagContinuous", large // 1024, WARPDRIVE_TAG),
        *(
            Case("TagContinuous", large * 20_000 // 65_536 // agents, crowded_tag(agents))
            for agents in (100, 1000, 10_000)
        ),
    ]
