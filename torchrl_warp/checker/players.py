"""Who chooses the actions of a run: chance, or the user's policy."""

from collections.abc import Callable
from typing import Any

import torch
from tensordict import TensorDictBase

from torchrl_warp.compat.envs import as_policy
from torchrl_warp.compat.tree import exact_copy
from torchrl_warp.core.declaration import Continuous, Discrete
from torchrl_warp.env.base import Env
from torchrl_warp.runtime import inputs

_HOLD_CHANCE = 0.95
_MASKED_CHANCE = 0.25
_OVERSHOOT = 1.25

Player = Callable[[TensorDictBase], TensorDictBase]
"""Takes what the rows see, and returns their actions alone."""


class Explorer:
    """Fresh random actions, which also reach what uniform ones rarely do.

    Continuous ones overshoot their bounds. A third of the rows hold their actions for random
    stretches, which takes them to walls and speed limits. Another third play some masked actions.
    The rest never do, since such a move may end the game.
    """

    def __init__(self, env: Env, masked_actions: bool = True) -> None:
        self._env = env
        self._generator = torch.Generator().manual_seed(env.seed)
        third = torch.arange(env.num_envs, device="cpu") % 3
        self._may_hold = third == 2
        self._may_cheat = (third == min(1, env.num_envs - 1)) & masked_actions
        self._last: list[torch.Tensor] = []

    def __call__(self, root: TensorDictBase) -> TensorDictBase:
        env = self._env
        holds = (self._may_hold & (self._uniform(env.num_envs) < _HOLD_CHANCE)).to(env.device)
        actions = list(env.engine.sample())
        for index, (prefix, group) in enumerate(env.engine.layout.groups_by_prefix.items()):
            space, action = group.action, actions[index]
            if isinstance(space, Continuous):
                middle = action.new_tensor([space.low, space.high]).mean(0)
                action = middle + (action - middle) * _OVERSHOOT
            if isinstance(space, Discrete) and space.masked:
                action = self._with_masked_choices(action, root[*prefix, "action_mask"], space)
            elif self._last:
                action[holds] = self._last[index][holds]
            actions[index] = action
        self._last = actions
        return env.stepper.action_tree.build(actions)

    def _with_masked_choices(
        self, action: torch.Tensor, allowed: torch.Tensor, space: Discrete
    ) -> torch.Tensor:
        rows = len(action)
        allowed = allowed.cpu().reshape(rows, -1, sum(space.sizes))
        priority = (1 + self._uniform(*allowed.shape)) * ~allowed
        by_size = [part.max(-1) for part in priority.split(list(space.sizes), -1)]
        best, choice = (torch.stack(each, -1) for each in zip(*by_size, strict=True))
        cheats = (best > 0) & (self._uniform(*best.shape) < _MASKED_CHANCE)
        cheats &= self._may_cheat.view(rows, 1, 1)
        return (
            choice.view_as(action)
            .to(action)
            .where(cheats.view_as(action).to(action.device), action)
        )

    def _uniform(self, *shape: int) -> torch.Tensor:
        return torch.rand(shape, generator=self._generator, device="cpu")


def policy_player(policy: Any, env: Env) -> Player:
    """The policy also gets the rows' state, which is what a script of moves usually needs."""
    # TorchRL would give a function tensors, unless its argument is named "td" or "tensordict".
    act = as_policy(policy, env, trust=not isinstance(policy, torch.nn.Module))

    @torch.no_grad()
    def play(root: TensorDictBase) -> TensorDictBase:
        chosen = act(exact_copy(root).set("state", env.get_state()))
        if not isinstance(chosen, TensorDictBase):
            raise TypeError(f"the policy must return a TensorDict, got {type(chosen).__name__}")
        actions = [
            inputs.action(leaf, chosen.get(leaf.key, None), (env.num_envs,), env.device).clone()
            for leaf in env.engine.layout.actions
        ]
        return env.stepper.action_tree.build(actions)

    return play
