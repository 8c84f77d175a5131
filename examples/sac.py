"""Soft actor-critic, with a replay buffer of n-step transitions."""

from dataclasses import dataclass, field
from typing import Any

import support
import torch
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.data import LazyTensorStorage, ReplayBuffer
from torchrl.modules import MLP
from torchrl.objectives import SACLoss, SoftUpdate

import torchrl_warp as tw


@dataclass(frozen=True)
class Settings:
    env: str
    config: dict[str, Any] = field(default_factory=dict)  # the environment's own arguments
    seed: int = 0
    iterations: int = 40
    num_envs: int = 64
    steps: int = 50  # of each environment, per iteration
    capacity: int = 50_000
    updates: int = 20  # per iteration
    batch_size: int = 256
    hidden: int = 64
    learning_rate: float = 5e-3
    gamma: float = 0.95
    n_steps: int = 3
    tau: float = 0.1
    temperature: float = 0.02  # at the start; it is learned
    reward_scale: float = 0.05


PRESETS = {"Pendulum": Settings("Pendulum")}

REPLAYED = [
    "observation",
    "action",
    "steps_to_next_obs",  # tells the loss how far to discount
    *(("next", name) for name in ("observation", "reward", "done", "terminated")),
]


class SAC:
    def __init__(self, settings: Settings, device: Any = "cpu") -> None:
        env = support.make_env(settings, settings.num_envs, device)
        torch.manual_seed(settings.seed)
        self.settings, widths = settings, [settings.hidden] * 2
        self.actor = tw.MLPActor(env, widths, "relu")
        inputs = env.observation_spec["observation"].shape[-1] + env.action_spec.shape[-1]
        network = MLP(inputs, 1, num_cells=widths, activation_class=nn.ReLU, device=device)
        critic = TensorDictModule(network, ["observation", "action"], ["state_action_value"])

        self.loss = SACLoss(
            self.actor,
            critic,
            alpha_init=settings.temperature,
            action_spec=env.full_action_spec_unbatched,
        )
        self.loss.make_value_estimator(gamma=settings.gamma)
        self.targets = SoftUpdate(self.loss, tau=settings.tau)
        self.optimizer = torch.optim.Adam(
            self.loss.parameters(), settings.learning_rate, fused=True
        )

        storage = LazyTensorStorage(settings.capacity, device=device)
        self.buffer = ReplayBuffer(storage=storage, batch_size=settings.batch_size)
        collector = tw.Collector(
            env,
            self.actor,
            frames_per_batch=settings.num_envs * settings.steps,
            postproc=tw.MultiStep(settings.gamma, settings.n_steps),
        )
        self.batches = iter(collector)
        self.parts = {
            "actor": self.actor,
            "loss": self.loss,
            "optimizer": self.optimizer,
            "buffer": self.buffer,
            "collector": collector,
        }

    def iterate(self) -> None:
        batch = next(self.batches).select(*REPLAYED).reshape(-1)
        batch["next", "reward"] = batch["next", "reward"] * self.settings.reward_scale
        self.buffer.extend(batch)
        for _ in range(self.settings.updates):
            terms = self.loss(self.buffer.sample())
            self.optimizer.zero_grad()
            (terms["loss_actor"] + terms["loss_qvalue"] + terms["loss_alpha"]).backward()
            self.optimizer.step()
            self.targets.step()


def main() -> None:
    settings, options = support.parse_arguments(__doc__, PRESETS)
    support.train(SAC(settings, options.device), options)


if __name__ == "__main__":
    main()
