"""Gradients for what an in-kernel actor recorded, at no cost until they are asked for."""

from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import ProbabilisticTensorDictSequential


def attach(actor: ProbabilisticTensorDictSequential, batch: TensorDictBase) -> None:
    """Makes one group's log-probabilities and distribution arguments differentiable."""
    if parameters := [p for p in actor.parameters() if p.requires_grad]:
        action, *keys = actor[1].out_keys + actor[0].out_keys
        inputs = batch.select(*actor.in_keys, action)
        values = _Recomputed.apply(actor, inputs, [batch[key] for key in keys], *parameters)
        batch.update(dict(zip(keys, values, strict=True)))


class _Recomputed(torch.autograd.Function):
    """Passes recorded outputs through, and runs the actor only if a gradient is asked for."""

    @staticmethod
    def forward(ctx: Any, actor: Any, inputs: TensorDictBase, outputs: Any, *weights: Any) -> Any:
        ctx.actor, ctx.inputs = actor, inputs
        ctx.save_for_backward(*weights)
        return tuple(output.detach() for output in outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        actor, inputs = ctx.actor, ctx.inputs.copy()
        with torch.enable_grad():
            log_prob = actor.get_dist(inputs).log_prob(inputs[actor[1].out_keys[0]])
            outputs = [log_prob, *(inputs[key] for key in actor[0].out_keys)]
        return None, None, None, *torch.autograd.grad(outputs, ctx.saved_tensors, gradients)
