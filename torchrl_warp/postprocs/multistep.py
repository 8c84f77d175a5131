"""N-step returns for batches with groups, terminal states and padding."""

from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.utils import expand_as_right
from torchrl.data import postprocs

from torchrl_warp.compat.tree import flatten
from torchrl_warp.core import checks
from torchrl_warp.postprocs.frames import find_mask, per_frame, take
from torchrl_warp.postprocs.sequences import require_sequences


class MultiStep(postprocs.MultiStep):
    """TorchRL's `MultiStep`, with the same keys and values wherever that one is right.

    Each frame's "next" comes from `n_steps` on, or from the last frame of its episode or row.
    Every "reward", at the root or in a group, becomes the discounted sum up to there, and gets
    `original_reward` and `steps_to_next_obs`. `terminated` moves with the observation, so that
    losses do not bootstrap from terminal states; `original_terminated`, `done` and `truncated`
    stay on their own frames. Padding is never read. The input is left as it is.
    """

    def __init__(self, gamma: float, n_steps: int) -> None:
        super().__init__(float(gamma), checks.integer("n_steps", n_steps, 1))

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        require_sequences(tensordict)
        batch = tensordict.contiguous().copy()
        reaches = self._reaches(_last_frames(batch))
        ahead = torch.zeros_like(reaches[0], dtype=torch.int64)
        for reach in reaches[1:]:
            ahead[: len(reach)] += reach
        source = torch.arange(len(ahead), device=ahead.device) + ahead
        steps = (ahead + 1).view(batch.shape)

        values = flatten(batch["next"])
        if not any(key[-1] == "reward" for key in values):
            raise KeyError("the batch has no 'reward' under 'next', at its root or in a group")
        for key, value in values.items():
            *group, name = key
            if name == "original_reward":
                raise ValueError("the batch has been through MultiStep already")
            if name in ("reward", "terminated"):
                batch.set(("next", *group, f"original_{name}"), value)
            if name == "reward":
                batch.set(("next", *key), self._discounted_sum(value, reaches, batch.ndim))
                _set_group_steps(batch, group, steps)
            elif name not in ("done", "truncated"):
                batch.set(("next", *key), take(value, source, batch.shape, batch.shape))
        batch.set("steps_to_next_obs", steps)
        batch.set("gamma", self.gamma**steps)
        return batch.set("nonterminal", steps > 1)

    def _reaches(self, is_last: torch.Tensor) -> list[torch.Tensor]:
        """Item `k` says, for all but the last `k` frames, whether the episode has `k` more."""
        goes_on = ~is_last.flatten()
        reaches = [torch.ones_like(goes_on)]
        for k in range(1, min(self.n_steps, is_last.shape[-1])):
            reaches.append(reaches[-1][:-1] & goes_on[k - 1 : -1])
        return reaches

    def _discounted_sum(
        self, reward: torch.Tensor, reaches: list[torch.Tensor], ndim: int
    ) -> torch.Tensor:
        rewards = reward.flatten(0, ndim - 1)
        total = rewards.to(torch.result_type(rewards, self.gamma), copy=True)
        for k, reach in enumerate(reaches[1:], 1):
            # Not a product with the flag: another episode's NaN must not leak into this one.
            later = torch.where(expand_as_right(reach, rewards[k:]), rewards[k:], 0)
            total[:-k].add_(later, alpha=self.gamma**k)
        return total.view(reward.shape)


def _last_frames(batch: TensorDictBase) -> torch.Tensor:
    """The frames past which nothing may be read."""
    is_last = per_frame(batch, ("next", "done")).to(torch.bool, copy=True)
    is_last[..., -1:] = True
    if (ids := batch.get(("collector", "traj_ids"), None)) is not None:
        is_last[..., :-1] |= ids[..., :-1] != ids[..., 1:]
    if (mask := find_mask(batch, ("collector", "mask"), ("mask",))) is not None:
        is_last[..., :-1] |= ~(mask[..., :-1] & mask[..., 1:])
    return is_last


def _set_group_steps(batch: TensorDictBase, group: list[Any], steps: torch.Tensor) -> None:
    """Losses need one count for each reward."""
    if group:
        after = batch.get(("next", *group))
        shape = after["reward"].shape[:-1] if after.ndim == batch.ndim else after.shape
        shape = max(shape, batch.shape, key=len)
        counts = steps.view(*steps.shape, *[1] * (len(shape) - steps.ndim)).expand(shape)
        if batch.get(tuple(group), None) is None:
            batch.set(tuple(group), after.empty())
        batch.set((*group, "steps_to_next_obs"), counts.contiguous())
