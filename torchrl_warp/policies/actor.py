"""An MLP policy that is an ordinary TorchRL actor, and that kernels can also run themselves."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tensordict import TensorDictBase
from tensordict.nn import ProbabilisticTensorDictModule, TensorDictModule
from tensordict.nn import ProbabilisticTensorDictSequential as Sequential
from torch import nn
from torchrl.data import Composite
from torchrl.envs import EnvBase, ExplorationType

from torchrl_warp.batches import replayable
from torchrl_warp.core import checks
from torchrl_warp.core.declaration import Continuous, Discrete, Field, Key
from torchrl_warp.policies import gradients, heads
from torchrl_warp.policies.fusable import Fusable
from torchrl_warp.policies.interface import Interface, of_env
from torchrl_warp.policies.kernel import GroupNetwork
from torchrl_warp.policies.network import Network, activation_class, hidden_widths, make_layers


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


def _hidden(hidden: Any, groups: Iterable[str], prefix: Key) -> tuple[int, ...]:
    if isinstance(hidden, Mapping):
        checks.known("the environment", "group", hidden, groups)
        if not prefix or prefix[0] not in hidden:
            raise ValueError(f"hidden must have the widths of every group: {list(groups)}")
        hidden = hidden[prefix[0]]
    return hidden_widths(hidden)


class GroupActor(Fusable, Sequential):
    """One group's part of an `MLPActor`."""

    def attach_gradients(self, batch: TensorDictBase) -> None:
        gradients.attach(self, batch)


class MLPActor(Fusable, Sequential):
    """A probabilistic actor with one MLP for each group, shared by the group's agents.

    It writes `action`, `action_log_prob`, and `logits` or (for a `TanhNormal`) `loc` and `scale`.
    With groups, `actor["taggers"]` is the actor of one, for that group's loss. `tw.Collector` and
    `env.rollout` run it inside the kernel unless `unfused_reason(env)` says why not.

    Args:
        env: gives the observations, the actions and the device.
        hidden: the width of each hidden layer, or those widths by group.
        activation: "tanh" or "relu", or a module class. Kernels run `nn.Tanh` and `nn.ReLU`.
        in_keys: the observations to read, if not those that the environment declares.
    """

    module: Any

    def __init__(
        self,
        env: EnvBase,
        hidden: int | Sequence[int] | Mapping[str, int | Sequence[int]] = (64, 64),
        activation: str | type[nn.Module] = "tanh",
        in_keys: Iterable[Any] | None = None,
    ) -> None:
        kind = activation_class(activation)
        architecture = tuple(
            GroupNetwork(interface, _hidden(hidden, env.group_map, interface.prefix), kind)
            for interface in of_env(env, in_keys)
        )
        modules = [
            _modules(Network(each.interface, make_layers(each.widths, kind, env.device)))
            for each in architecture
        ]
        if env.group_map:
            parts: list[Any] = [GroupActor(*own) for own in modules]
            by_group = OrderedDict(zip(env.group_map, parts, strict=True))
            super().__init__(by_group, return_composite=True)
        else:
            super().__init__(*modules[0])
            parts = [self]
        for network, part in zip(architecture, parts, strict=True):
            part.spec = _spec(env, network.interface, part.out_keys)
            part.seal((network,))
        self.seal(architecture)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str) and isinstance(self.module, nn.ModuleDict):
            checks.known("MLPActor", "group", [index], self.module)
        return Sequential(*self.module)[index] if isinstance(index, slice) else self.module[index]

    def attach_gradients(self, batch: TensorDictBase) -> None:
        for part in self.module.values() if isinstance(self.module, nn.ModuleDict) else [self]:
            gradients.attach(part, batch)


replayable.know(MLPActor, GroupActor, Network, heads.IndependentCategoricals, heads.TanhNormal)
replayable.know(GroupNetwork, Interface, Continuous, Discrete, Field)
