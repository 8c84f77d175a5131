"""Done flags in the shape of each group, which TorchRL's losses need."""

from tensordict import TensorDictBase

from torchrl_warp.kernels.layout import FLAGS
from torchrl_warp.postprocs.frames import per_frame


def expand_flags(batch: TensorDictBase) -> TensorDictBase:
    """Returns a shallow copy of `batch` with `("next", group, flag)` beside each group's reward.

    The flags are `done`, `terminated` and `truncated`. An agent whose "alive" is false is done
    and terminated, though its game goes on. Call it on a batch, or give it to a collector as
    `postproc`. A batch without groups comes back with the same keys.
    """
    batch = batch.copy()
    after = batch["next"]
    flags = {name: after[name] for name in FLAGS if name in after}
    for group in after.values():
        if isinstance(group, TensorDictBase) and group.ndim > after.ndim and "reward" in group:
            for name, flag in flags.items():
                own = flag.unsqueeze(-2).expand_as(group["reward"])
                if name != "truncated" and "alive" in group:
                    own = own | per_frame(group, "alive").logical_not().unsqueeze(-1)
                group[name] = own.contiguous()
    return batch
