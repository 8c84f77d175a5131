"""A group that acts at random, beside others that have networks."""

import dataclasses

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torchrl.envs import EnvBase

from torchrl_warp.batches import replayable
from torchrl_warp.core import checks
from torchrl_warp.core.declaration import Discrete
from torchrl_warp.policies import heads
from torchrl_warp.policies.fusable import Fusable
from torchrl_warp.policies.interface import of_env
from torchrl_warp.policies.kernel import GroupNetwork


class RandomActor(Fusable, TensorDictModuleBase):
    """Uniform actions for one group, within its mask and whatever the exploration type.

    In the kernel they are those of `env.rand_action`. Called as a module, it draws from torch.
    """

    def __init__(self, env: EnvBase, group: str) -> None:
        super().__init__()
        interfaces = {each.prefix[0]: each for each in of_env(env) if each.prefix}
        checks.known("the environment", "group", [group], interfaces)
        self.group, self.action = group, interfaces[group].action
        self.masked = isinstance(self.action, Discrete) and self.action.masked
        seen = ("action_mask",) if self.masked else interfaces[group].inputs[0][0]
        self.in_keys, self.out_keys = [(group, *seen)], [(group, "action")]
        self.seal((GroupNetwork(dataclasses.replace(interfaces[group], inputs=()), None),))

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        action, seen = self.action, tensordict.get(self.in_keys[0])
        size = sum(action.sizes) if isinstance(action, Discrete) else len(action.low)
        shape = (*tensordict.get(self.group).batch_size, size)
        draws = torch.rand(shape, dtype=torch.float32, device=seen.device)
        if isinstance(action, Discrete):
            scores = heads.arguments(action, draws, seen if self.masked else None)
            parts = [part.argmax(-1) for part in scores.split(list(action.sizes), -1)]
        else:
            bounds = zip(draws.unbind(-1), action.low, action.high, strict=True)
            parts = [low + (high - low) * draw for draw, low, high in bounds]
        chosen = torch.stack(parts, -1).view(*shape[:-1], *action.field.shape)
        return tensordict.set(self.out_keys[0], chosen)


replayable.know(RandomActor)
