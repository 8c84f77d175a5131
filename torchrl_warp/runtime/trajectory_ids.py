"""Numbers the trajectories of a batch as TorchRL's collector does, for all steps at once."""

import functools

import torch

from torchrl_warp.kernels import cache, toolchain
from torchrl_warp.kernels.codegen import CSRC, Source, inline_includes
from torchrl_warp.runtime import ops


def number(
    done: torch.Tensor, ids: torch.Tensor, current: torch.Tensor, free: torch.Tensor
) -> None:
    """At each step, the rows that finished take the next free ids, in row order.

    Fills `ids` (`[rows, steps]`) from `done`, and advances `current` (`[rows]`) and `free` (`[]`).
    """
    numberer = -1 if done.is_cpu else _load_numberer(done.device)
    ops.library().number_trajectories.default(done, ids, current, free, numberer)


def cuda_source() -> str:
    return inline_includes([Source.read(CSRC / "cuda/trajectory_ids.h")])


@functools.cache
def _load_numberer(device: torch.device) -> int:
    library = cache.build(cuda_source(), toolchain.kernel_recipe(device))
    return ops.library().load_numberer(str(library))
