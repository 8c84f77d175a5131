"""Builds the kernel that runs an `MLPActor` inside an environment's rollout loop."""

import itertools
import weakref
from dataclasses import dataclass

from torch import nn

from torchrl_warp.core.declaration import Field
from torchrl_warp.kernels.abi import MAX_WEIGHTS
from torchrl_warp.kernels.codegen import ActorCode, literal
from torchrl_warp.kernels.layout import Layout
from torchrl_warp.policies.heads import output_fields
from torchrl_warp.policies.interface import Interface, fits

ACTIVATIONS: dict[str, type[nn.Module]] = {"tanh": nn.Tanh, "relu": nn.ReLU}

# Past these, activations leave the cache and torch's large matrix products are as fast.
MAX_HIDDEN = 256
MAX_INPUTS_OR_OUTPUTS = 1024


@dataclass(frozen=True)
class GroupNetwork:
    """One group's MLP. With `hidden=None` it has none, and acts at random."""

    interface: Interface
    hidden: tuple[int, ...] | None
    activation: type[nn.Module] = nn.Tanh

    @property
    def layers(self) -> int:
        return 0 if self.hidden is None else len(self.hidden) + 1

    @property
    def widths(self) -> tuple[int, ...]:
        if self.hidden is None:
            return ()
        outputs = sum(field.size for field in output_fields(self.interface.action).values())
        return sum(field.size for _, field in self.interface.inputs), *self.hidden, outputs


Architecture = tuple[GroupNetwork, ...]  # one for each group, in their order

_reasons: weakref.WeakKeyDictionary[Layout, dict[Architecture, str | None]]
_reasons = weakref.WeakKeyDictionary()


def unfit_reason(architecture: Architecture, layout: Layout) -> str | None:
    known = _reasons.setdefault(layout, {})
    if architecture not in known:
        known[architecture] = _unfit_reason(architecture, layout)
    return known[architecture]


def _unfit_reason(architecture: Architecture, layout: Layout) -> str | None:
    if not fits([network.interface for network in architecture], layout):
        return "the actor was made for other observations or actions"
    for network in architecture:
        if network.activation not in ACTIVATIONS.values():
            return f"kernels have no {network.activation.__name__}"
    if len({(network.layers, network.activation) for network in architecture}) > 1:
        return "the groups' networks differ in depth or activation"
    widths = [network.widths for network in architecture]
    if (
        max((width for each in widths for width in each[1:-1]), default=0) > MAX_HIDDEN
        or max((width for each in widths for width in each), default=0) > MAX_INPUTS_OR_OUTPUTS
        or 2 * sum(network.layers for network in architecture) > MAX_WEIGHTS
    ):
        return "the network is too large to gain from running in the kernel"
    return None


def generate(architecture: Architecture, base: Layout) -> tuple[Layout, ActorCode]:
    """The row with room for the actor's outputs, and the actor's source."""
    interfaces = [network.interface for network in architecture]
    outputs = {
        each.prefix: {"action_log_prob": Field(), **output_fields(each.action)}
        for each in interfaces
    }
    layout = Layout(base.declaration, base.params, base.episode_stats, outputs, base.extension)
    networks = []
    input_leaves: list[int] = []
    for interface in interfaces:
        prefix, first = interface.prefix, len(input_leaves)
        input_leaves += [layout.find((*prefix, *key)) for key, _ in interface.inputs]
        log_prob, *arguments = (layout.find((*prefix, name)) for name in outputs[prefix])
        networks.append(((first, len(input_leaves)), log_prob, len(arguments), arguments))
    widths = [network.widths for network in architecture]
    layers = architecture[0].layers
    activation = "kTanh" if architecture[0].activation is nn.Tanh else "kRelu"
    text = f"""
#include "engine/dense.h"
namespace tw {{
constexpr Activation kActivation = Activation::{activation};
constexpr int kLayers = {layers}, kWidest = {max(map(max, widths))};
constexpr int kWidths[][kLayers + 1] = {literal(widths)};
constexpr int kInputLeaves[] = {literal(input_leaves)};
constexpr Network kNetworks[] = {literal(networks)};
}}
#include "engine/actor.h"
"""
    pairs = itertools.chain.from_iterable(map(itertools.pairwise, widths))
    return layout, ActorCode(text, tuple(size for a, b in pairs for size in (a * b, b)))
