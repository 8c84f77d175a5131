"""Proximal policy optimisation, for one run or for many side by side."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import nn
from torchrl.envs import EnvBase

from torchrl_warp.compat.envs import base_of
from torchrl_warp.core import checks
from torchrl_warp.learn import fused
from torchrl_warp.learn.run import Run
from torchrl_warp.learn.settings import Settings
from torchrl_warp.runtime.native_env import native_base


class PPO:
    """Trains a policy on `env`. All that is random follows from the environment's seed.

    Args:
        env: one of this package's environments, with or without transforms.
        actor: a `ProbabilisticActor` with `return_log_prob=True`, or a dict of them by group.
            By default an `MLPActor`.
        critic: a module that writes "state_value" beside the reward, or a dict of them by group.
            By default an `MLPCritic`.
        runs: trains this many independent agents. Run `k` has a copy of `env` whose seed is `k`
            higher, and copies of `actor` and `critic`. `learning_rate` may then have a value for
            each, and every method gives a list with an entry for each.
        **settings: the fields of `Settings`, such as `hidden=(64, 64)`, `steps=128`, `epochs=4`.
    """

    __slots__ = "_is_single", "runs"  # so that assigning a setting, to no effect, is an error

    def __init__(
        self,
        env: EnvBase,
        *,
        actor: Any = None,
        critic: Any = None,
        runs: int | None = None,
        **settings: Any,
    ) -> None:
        if (base := native_base(env)) is None:
            raise TypeError(f"env must be a torchrl_warp environment, got {env!r:.80}")
        checks.known("PPO", "setting", settings, [f.name for f in dataclasses.fields(Settings)])
        self._is_single = runs is None
        if runs is None:
            self.runs = [Run(env, actor, critic, Settings(**settings))]
            return
        count = checks.integer("runs", runs, 1)
        rates = settings.pop("learning_rate", Settings.learning_rate)
        rates = list(rates) if np.iterable(rates) else [rates] * count
        if len(rates) != count:
            raise ValueError(f"learning_rate has {len(rates)} values, for {count} runs")
        self.runs = []
        for index, rate in enumerate(rates):
            own_env, own_actor, own_critic = copy.deepcopy((env, actor, critic))
            base_of(own_env).set_seed((base.seed + index) % 2**64)
            own_settings = Settings(**settings, learning_rate=rate)
            self.runs.append(Run(own_env, own_actor, own_critic, own_settings))

    def _of_runs(self, values: list[Any]) -> Any:
        return values[0] if self._is_single else values

    @property
    def actor(self) -> nn.Module | list[nn.Module]:
        """The policy of all groups together."""
        return self._of_runs([run.actor for run in self.runs])

    @property
    def critic(self) -> Any:
        """With groups, a dict of the critics of those that learn."""
        by_run = [{"".join(each.prefix): each.critic for each in run.learners} for run in self.runs]
        return self._of_runs([critics.get("", critics) for critics in by_run])

    @property
    def frames(self) -> int:
        """The steps that each run has trained on, in all its rows and processes."""
        return self.runs[0].frames

    @property
    def is_fused(self) -> bool:
        """Whether kernels did all of the last update, leaving nothing to `ClipPPOLoss`."""
        return all(run.is_fused for run in self.runs)

    def iterate(self) -> Any:
        """Collects one batch, updates on it, and returns a dict of metrics."""
        fused.carry_out([update for run in self.runs for update in run.collect()])
        return self._of_runs([run.conclude() for run in self.runs])

    def train(self, total_frames: float) -> list[Any]:
        """Iterates until `frames` reaches `total_frames`. Returns each iteration's metrics."""
        history = []
        while self.frames < total_frames:
            history.append(self.iterate())
        return history

    def evaluate(self, env: EnvBase | None = None) -> Any:
        """Mean scores over one new episode in each row of `env`, by default a copy of the run's."""
        return self._of_runs([run.evaluate(env) for run in self.runs])

    def state_dict(self) -> dict[str, Any]:
        """A copy of all that further training depends on, apart from the arguments."""
        states = [run.state_dict() for run in self.runs]
        return states[0] if self._is_single else {"runs": states}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continues exactly where `state_dict` was taken. If it does not fit, nothing changes."""
        states = state_dict.get("runs", [state_dict])
        if len(states) != len(self.runs):
            raise ValueError(f"the checkpoint has {len(states)} run(s), not {len(self.runs)}")
        before = [run.state_dict() for run in self.runs]
        try:
            self._load(states)
        except Exception:
            self._load(before)
            raise

    def _load(self, states: list[Any]) -> None:
        for run, state in zip(self.runs, states, strict=True):
            run.load_state_dict(state)
