"""Done flags in the shape of each group, which TorchRL's losses need."""

from tensordict import TensorDictBase

from torchrl_warp.layout import FLAGS


def expand_flags(batch: TensorDictBase) -> TensorDictBase:
    """Returns a shallow copy of `batch` with `("next", group, flag)` beside each group's reward.

    The flags are `done`, `terminated` and `truncated`. Call it on a batch, or give it to a
    collector as `postproc`. A batch without groups comes back with the same keys.
    """
    batch = batch.copy()
    after = batch["next"]
    flags = {name: after[name] for name in FLAGS if name in after}
    for group in after.values():
        if isinstance(group, TensorDictBase) and group.ndim > after.ndim and "reward" in group:
            for name, flag in flags.items():
                group[name] = flag.unsqueeze(-2).expand_as(group["reward"]).contiguous()
    return batch
