"""Builds the kernel that runs an `MLPActor` inside an environment's rollout loop."""

import itertools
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
class Architecture:
    interfaces: tuple[Interface, ...]
    hidden: tuple[int, ...]
    activation: type[nn.Module]

    def widths(self, interface: Interface) -> tuple[int, ...]:
        outputs = sum(field.size for field in output_fields(interface.action).values())
        return sum(field.size for _, field in interface.inputs), *self.hidden, outputs


def unfit_reason(architecture: Architecture, layout: Layout) -> str | None:
    if not fits(architecture.interfaces, layout):
        return "the actor was made for other observations or actions"
    if architecture.activation not in ACTIVATIONS.values():
        return f"kernels have no {architecture.activation.__name__}"
    widths = [architecture.widths(interface) for interface in architecture.interfaces]
    if (
        max(architecture.hidden, default=0) > MAX_HIDDEN
        or max(map(max, widths)) > MAX_INPUTS_OR_OUTPUTS
        or 2 * len(widths) * (len(architecture.hidden) + 1) > MAX_WEIGHTS
    ):
        return "the network is too large to gain from running in the kernel"
    return None


def generate(architecture: Architecture, base: Layout) -> tuple[Layout, ActorCode]:
    """The row with room for the actor's outputs, and the actor's source."""
    outputs = {
        each.prefix: {"action_log_prob": Field(), **output_fields(each.action)}
        for each in architecture.interfaces
    }
    layout = Layout(base.declaration, base.params, base.episode_stats, outputs, base.extension)
    networks = []
    input_leaves: list[int] = []
    for interface in architecture.interfaces:
        prefix, first = interface.prefix, len(input_leaves)
        input_leaves += [layout.find((*prefix, *key)) for key, _ in interface.inputs]
        log_prob, *arguments = (layout.find((*prefix, name)) for name in outputs[prefix])
        networks.append(((first, len(input_leaves)), log_prob, len(arguments), arguments))
    widths = [architecture.widths(interface) for interface in architecture.interfaces]
    layers = len(architecture.hidden) + 1
    activation = "kTanh" if architecture.activation is nn.Tanh else "kRelu"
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
