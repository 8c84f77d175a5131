"""Numbers the trajectories of a batch as TorchRL's collector does, for all steps at once."""

import torch

from torchrl_warp.runtime import ops


def number(
    done: torch.Tensor, ids: torch.Tensor, current: torch.Tensor, free: torch.Tensor
) -> None:
    """At each step, the rows that finished take the next free ids, in row order.

    Fills `ids` (`[rows, steps]`) from `done`, and advances `current` (`[rows]`) and `free` (`[]`).
    """
    if done.is_cpu:
        ops.library().number_trajectories.default(done, ids, current, free)
    else:
        number_by_scans(done, ids, current, free)


def number_by_scans(
    done: torch.Tensor, ids: torch.Tensor, current: torch.Tensor, free: torch.Tensor
) -> None:
    """The same in torch's own ops, which suit a GPU."""
    by_time = done.view(ids.shape).T.contiguous()
    taken = by_time.flatten().cumsum(0).view(by_time.shape)
    # New ids exceed every open one, so a running maximum carries each forward.
    after = torch.where(by_time, taken + (free - 1), current).cummax(0).values
    ids[:, 0], ids[:, 1:] = current, after[:-1].T
    current.copy_(after[-1])
    free.add_(taken[-1, -1])
