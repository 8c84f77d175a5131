"""Stable-Baselines3's PPO on Gymnasium's own environments."""

from collections.abc import Callable
from typing import Any

import torch
from tensordict import TensorDictBase

from benchmarks.peers.collecting import GYM_IDS

# From hyperparams/ppo.yml of RL Baselines3 Zoo (github.com/DLR-RM/rl-baselines3-zoo, 00128b5).
BUDGET = 100_000  # steps, over which the schedules fall to zero
TUNED: dict[str, dict[str, Any]] = {
    "CartPole": {
        "n_envs": 8,
        "n_steps": 32,
        "batch_size": 256,
        "n_epochs": 20,
        "gamma": 0.98,
        "gae_lambda": 0.8,
        "learning_rate": lambda left: 1e-3 * left,
        "clip_range": lambda left: 0.2 * left,
    },
    "Pendulum": {
        "n_envs": 4,
        "n_steps": 1024,
        "n_epochs": 10,
        "gamma": 0.9,
        "gae_lambda": 0.95,
        "learning_rate": 1e-3,
        "clip_range": 0.2,
        "use_sde": True,
        "sde_sample_freq": 4,
    },
}


def train(name: str, seed: int, stops: Callable[[Any, int], bool]) -> None:
    """Trains until `stops(policy, steps)`, which is asked after each update, or the budget ends."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_vec_env

    settings = dict(TUNED[name])
    env = make_vec_env(GYM_IDS[name], settings.pop("n_envs"), seed)
    model = PPO("MlpPolicy", env, seed=seed, device="cpu", **settings)

    def policy(step: TensorDictBase) -> TensorDictBase:
        action, _ = model.predict(step["observation"].numpy(), deterministic=True)
        return step.set("action", torch.from_numpy(action))

    class Judging(BaseCallback):
        is_over = False

        def _on_rollout_start(self) -> None:
            self.is_over = model.num_timesteps > 0 and stops(policy, model.num_timesteps)

        def _on_step(self) -> bool:
            return not self.is_over

        def _on_training_end(self) -> None:
            if not self.is_over:
                stops(policy, model.num_timesteps)

    model.learn(BUDGET, Judging())
