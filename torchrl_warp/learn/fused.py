"""`Learner.update` in kernels, for `MLPActor` and `MLPCritic` as they were built.

A minibatch is gathered, run forwards, scored and run backwards one tile at a time. The kernels
then take Adam's step on the optimiser's own state, so an update can take either route.
"""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from tensordict import TensorDictBase

from torchrl_warp.compat.autograd import has_backward_hooks, has_gradient_hooks
from torchrl_warp.compat.pytorch import is_hooked
from torchrl_warp.core.declaration import Action, Discrete
from torchrl_warp.kernels.codegen import literal
from torchrl_warp.learn import processes
from torchrl_warp.learn.learner import Learner
from torchrl_warp.policies import fused
from torchrl_warp.policies.actor import GroupActor, MLPActor
from torchrl_warp.policies.critic import MLPCritic, ValueNetwork
from torchrl_warp.policies.network import recognise


@dataclasses.dataclass
class Fit:
    """One network's update."""

    learner: Learner
    kernels: fused.Kernels
    parameters: list[torch.Tensor]
    data: dict[str, Any]  # what its `Job` reads of the batch

    def adam_state(self, parameter: torch.Tensor) -> dict[str, torch.Tensor]:
        if not (state := self.learner.optimizer.state[parameter]):
            state["step"] = torch.zeros((), dtype=torch.float32, device="cpu")
            state.update(
                exp_avg=torch.zeros_like(parameter), exp_avg_sq=torch.zeros_like(parameter)
            )
        return state

    def job(self, gradient: torch.Tensor, frames: int) -> fused.Job:
        states = list(map(self.adam_state, self.parameters))
        return fused.Job(
            parameters=self.parameters,
            exp_avg=[state["exp_avg"] for state in states],
            exp_avg_sq=[state["exp_avg_sq"] for state in states],
            gradient=gradient,
            scratch=self.kernels.scratch(frames),
            learning_rate=self.learner.optimizer.param_groups[0]["lr"],
            max_grad_norm=self.learner.settings.max_grad_norm,
            **{name: v.contiguous() if torch.is_tensor(v) else v for name, v in self.data.items()},
        )


class Update:
    """A learner's update on one batch, which `carry_out` then does."""

    def __init__(self, actor: Fit, critic: Fit, batch: TensorDictBase, iteration: int) -> None:
        self.fits = actor, critic
        self.lesson = lesson = actor.learner.prepare(batch, iteration, self._values)
        for fit, targets, count in (actor, lesson.advantage, 4), (critic, lesson.target, 1):
            totals = fit.kernels.empty(fused.MAX_CHUNKS, count).zero_()  # of the statistics
            fit.data.update(
                order=lesson.orders, weights=lesson.weight, targets=targets, totals=totals
            )

    def _values(self, inputs: list[torch.Tensor]) -> torch.Tensor:
        critic = self.fits[1]
        features = critic.learner.critic.module.features(*inputs)
        return critic.kernels.outputs(critic.parameters, features, len(features))

    def statistics(self) -> torch.Tensor:
        """What `Learner.update` would have returned."""
        totals = torch.cat([fit.data["totals"] for fit in self.fits], 1)
        return totals.sum(0) / len(self.lesson.minibatches)


def plan(learner: Learner, batch: TensorDictBase, iteration: int) -> Update | None:
    """None if TorchRL's loss must do the update."""
    reward = batch.get(("next", *learner.key("reward")))
    if not _is_as_built(learner) or reward.dtype is not torch.float32:
        return None
    settings, policy, value = learner.settings, learner.actor[0].module, learner.critic.module
    shown = [batch.get(key) for key in learner.actor[0].in_keys]
    taken = batch.get(learner.key("action"))
    distribution, log_volume, choices = _distribution(policy.interface.action, taken, shown)
    data = choices | {
        "inputs": policy.features(*shown),
        "log_probs": batch.get(learner.log_prob_key).float(),
        "coefficient": settings.entropy,
        "clip_epsilon": settings.clip_epsilon,
    }
    loss = f"PolicyLoss<{reward.shape[2:].numel()}, {distribution}>"
    actor = _fit(learner, policy, data, loss=loss, log_volume=log_volume)

    inputs = value.features(*map(batch.get, learner.critic.in_keys))
    data = {"inputs": inputs, "coefficient": settings.critic_coeff}
    critic = _fit(learner, value, data, loss=f"ValueLoss<{inputs.shape[2:-1].numel()}>")
    return Update(actor, critic, batch, iteration) if actor and critic else None


def _is_as_built(learner: Learner) -> bool:
    actor, critic = learner.actor, learner.critic
    return (
        type(actor) in (MLPActor, GroupActor)
        and actor.is_as_built
        and type(critic) is MLPCritic
        and type(critic.module) is ValueNetwork
        and not (is_hooked(critic) or is_hooked(critic.module))
        and not any(map(has_backward_hooks, (actor[0].module, critic.module)))
    )


def _distribution(
    action: Action, taken: torch.Tensor, shown: list[torch.Tensor]
) -> tuple[str, float, dict[str, Any]]:
    """Its C++ type and `log_volume`, and the tensors that it reads."""
    if isinstance(action, Discrete):
        arguments = ", ".join(map(literal, (action.masked, *action.sizes)))
        masks = shown[-1].bool() if action.masked else None
        return f"Categoricals<{arguments}>", 0.0, {"actions": taken.long(), "masks": masks}
    low, high = taken.new_tensor([action.low, action.high])
    units = ((taken - (high + low) / 2) / ((high - low) / 2)).float()
    log_volume = sum(math.log((b - a) / 2) for a, b in zip(action.low, action.high, strict=True))
    return "TanhNormals", log_volume, {"actions": units, "noise": torch.randn_like(units)}


def _fit(learner: Learner, network: Any, data: dict[str, Any], **loss: Any) -> Fit | None:
    inputs = data["inputs"]
    if not (found := recognise(network.layers, inputs)):
        return None
    shape, parameters = found
    trained = learner.parameters[network is learner.critic.module]
    if (
        list(map(id, parameters)) != list(map(id, trained))  # or some are shared, or new
        or any(not each.requires_grad or has_gradient_hooks(each) for each in parameters)
        or not (kernels := fused.load(dataclasses.replace(shape, **loss), inputs.device))
    ):
        return None
    return Fit(learner, kernels, parameters, data)


def carry_out(updates: Iterable[Update]) -> None:
    """Networks of one shape, at the same step and with the same minibatches, go side by side."""
    alike = defaultdict(list)
    for update in updates:
        for fit in update.fits:
            taken = int(fit.adam_state(fit.parameters[0])["step"])
            alike[fit.kernels, taken, tuple(update.lesson.minibatches)].append(fit)
    for (kernels, taken, minibatches), fits in alike.items():
        adam, most = fits[0].learner.optimizer.defaults, max(map(len, minibatches))
        gradients = kernels.empty(len(fits), sum(each.numel() for each in fits[0].parameters))
        jobs = [fit.job(gradient, most) for fit, gradient in zip(fits, gradients, strict=True)]
        for number, frames in enumerate(minibatches, taken + 1):
            kernels.backward(jobs, frames)
            processes.average(gradients)
            kernels.step(jobs, number, adam["betas"], adam["eps"])
        for fit in fits:
            torch.autograd.graph.increment_version(fit.parameters)
            for parameter in fit.parameters:
                fit.adam_state(parameter)["step"].fill_(taken + len(minibatches))
