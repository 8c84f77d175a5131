"""An MLP policy that is an ordinary TorchRL actor, and that kernels can also run themselves."""

import functools
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import ProbabilisticTensorDictModule, TensorDictModule
from tensordict.nn import ProbabilisticTensorDictSequential as Sequential
from torch import nn
from torchrl.data import Composite
from torchrl.envs import EnvBase, ExplorationType, exploration_type

from torchrl_warp.batches import planner, replayable
from torchrl_warp.batches.in_kernel import KernelActions
from torchrl_warp.compat.pytorch import children, has_global_hooks, is_hooked
from torchrl_warp.core import checks
from torchrl_warp.core.declaration import Continuous, Discrete, Field, Key
from torchrl_warp.policies import gradients, heads, kernel
from torchrl_warp.policies.interface import Interface, of_env
from torchrl_warp.policies.kernel import ACTIVATIONS, Architecture
from torchrl_warp.policies.network import Network, make_layers
from torchrl_warp.runtime.engine import ActionSource
from torchrl_warp.runtime.native_env import native_base
from torchrl_warp.transforms.pipeline import Pipeline


def _modules(network: Network) -> list[nn.Module]:
    interface = network.interface

    def key(*name: str) -> Key | str:
        whole = (*interface.prefix, *name)
        return whole if len(whole) > 1 else whole[0]

    masked = isinstance(interface.action, Discrete) and interface.action.masked
    in_keys = [key(*name) for name, _ in interface.inputs] + [key("action_mask")] * masked
    arguments = {name: key(name) for name in heads.output_fields(interface.action)}
    distribution, options = heads.distribution(interface.action)
    return [
        TensorDictModule(network, in_keys, list(arguments.values())),
        ProbabilisticTensorDictModule(
            arguments,
            [key("action")],
            distribution_class=distribution,
            distribution_kwargs=options,
            default_interaction_type=ExplorationType.RANDOM,
            return_log_prob=True,
            log_prob_key=key("action_log_prob"),
        ),
    ]


def _spec(env: EnvBase, interface: Interface, out_keys: Iterable[Any]) -> Composite:
    """Losses such as SAC's read the action's size here. As in TorchRL, other outputs have None."""
    name, *_ = (*interface.prefix, "action")
    spec = Composite({name: env.full_action_spec_unbatched[name].clone()})
    for key in set(out_keys).difference(spec.keys(True, True)):
        spec[key] = None
    return spec


class MLPActor(Sequential):
    """A probabilistic actor with one MLP for each group, shared by the group's agents.

    It writes `action`, `action_log_prob`, and `logits` or (for a `TanhNormal`) `loc` and `scale`.
    With groups, `actor["taggers"]` is the actor of one, for that group's loss. `tw.Collector` and
    `env.rollout` run it inside the kernel unless `unfused_reason(env)` says why not.

    Args:
        env: gives the observations, the actions and the device.
        hidden: the width of each hidden layer.
        activation: "tanh" or "relu", or a module class. Kernels run `nn.Tanh` and `nn.ReLU`.
    """

    def __init__(
        self,
        env: EnvBase,
        hidden: int | Sequence[int] = (64, 64),
        activation: str | type[nn.Module] = "tanh",
    ) -> None:
        if native_base(env) is None:
            raise TypeError(f"env must be a torchrl_warp environment, got {type(env).__name__}")
        widths = tuple(hidden) if isinstance(hidden, Iterable) else (hidden,)
        widths = tuple(checks.integer("hidden", width, 1) for width in widths)
        kind = ACTIVATIONS.get(activation) if isinstance(activation, str) else activation
        if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
            raise ValueError(f"activation must be 'tanh', 'relu' or a module class: {activation!r}")
        architecture = Architecture(of_env(env), widths, kind)
        networks = [
            Network(interface, make_layers(architecture.widths(interface), kind, env.device))
            for interface in architecture.interfaces
        ]
        if env.group_map:
            by_group = {net.interface.prefix[0]: Sequential(*_modules(net)) for net in networks}
            super().__init__(OrderedDict(by_group), return_composite=True)
        else:
            super().__init__(*_modules(networks[0]))
        self.architecture = architecture
        for interface in architecture.interfaces:
            part = self[interface.prefix[0]] if interface.prefix else self
            part.spec = _spec(env, interface, part.out_keys)
        self._as_built = self._inspect()[0]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str) and isinstance(self.module, nn.ModuleDict):
            checks.known("MLPActor", "group", [index], self.module)
        return Sequential(*self.module)[index] if isinstance(index, slice) else self.module[index]

    def _inspect(self) -> tuple[list[Any], list[torch.Tensor]]:
        """All that decides what `forward` computes, and apart from it the current weights."""
        traits: list[Any] = []
        weights: list[torch.Tensor] = []
        pending: list[Any] = [self]
        while pending:
            module = pending.pop()
            pending += reversed(children(module))
            traits += [type(module), is_hooked(module)]
            if type(module) is nn.Linear:
                weights += [module.weight, module.bias]
            elif type(module) is TensorDictModule:
                traits += [*module.in_keys, *module.out_keys]
            elif type(module) is ProbabilisticTensorDictModule:
                options = module.distribution_kwargs.items()
                traits += [(k, v.tolist() if torch.is_tensor(v) else v) for k, v in options]
                traits += [module.distribution_class, module.default_interaction_type]
                traits += [*module.in_keys, *module.out_keys, module.return_log_prob]
        traits += [getattr(weight, "shape", None) for weight in weights]
        return traits, weights

    def _source(self) -> ActionSource | None:
        kind = exploration_type()
        if kind in (None, ExplorationType.RANDOM):
            return ActionSource.SAMPLED_ACTOR
        discrete = all(isinstance(each.action, Discrete) for each in self.architecture.interfaces)
        greedy = kind is ExplorationType.DETERMINISTIC or (
            discrete and kind is ExplorationType.MODE
        )
        return ActionSource.GREEDY_ACTOR if greedy else None

    def _reason(self, pipeline: Pipeline, traits: list[Any], weights: list[Any]) -> str | None:
        device = pipeline.engine.device
        if type(self).forward is not MLPActor.forward or traits != self._as_built:
            return "the actor has been hooked or altered"
        if has_global_hooks():
            return "there are global forward hooks"
        if torch.is_autocast_enabled(device.type):
            return "autocast is on"
        if not all(
            type(weight) in (nn.Parameter, torch.Tensor)
            and (weight.dtype, weight.device) == (torch.float32, device)
            and weight.is_contiguous()
            for weight in weights
        ):
            return f"the weights are not plain float32 tensors on {device}"
        return kernel.unfit_reason(self.architecture, pipeline.layout)

    def kernel_actions(self, pipeline: Pipeline) -> KernelActions | str:
        traits, weights = self._inspect()
        if reason := self._reason(pipeline, traits, weights):
            return reason
        if (source := self._source()) is None:
            return f"kernels have no exploration type {exploration_type()}"
        generate = functools.partial(kernel.generate, self.architecture, pipeline.layout)
        load = functools.partial(pipeline.load_kernel, self.architecture, generate)
        return KernelActions(source, [weight.detach() for weight in weights], load)

    def unfused_reason(self, env: EnvBase) -> str | None:
        """Why `env`'s kernel cannot run this actor right now, or None if it can."""
        return planner.plan(env, self, {}).unfused_reason

    def attach_gradients(self, batch: TensorDictBase) -> None:
        """Makes what the kernel recorded differentiable, as if `forward` had written it."""
        if not torch.is_grad_enabled():
            return
        for interface in self.architecture.interfaces:
            gradients.attach(self[interface.prefix[0]] if interface.prefix else self, batch)


replayable.know(MLPActor, Network, heads.IndependentCategoricals, heads.TanhNormal)
replayable.know(Architecture, Interface, Continuous, Discrete, Field)
