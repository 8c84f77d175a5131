"""`Learner.update` in kernels, for `MLPActor` and `MLPCritic` as they were built.

A minibatch is gathered, run forwards, scored and run backwards one tile at a time. The kernels
then take Adam's step on the optimiser's own state, so an update can take either route.
"""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch

from torchrl_warp.compat.autograd import has_backward_hooks, has_gradient_hooks
from torchrl_warp.compat.pytorch import is_hooked
from torchrl_warp.core.declaration import Discrete
from torchrl_warp.kernels.codegen import literal
from torchrl_warp.learn import processes
from torchrl_warp.learn.learner import Learner, Lesson
from torchrl_warp.policies import fused
from torchrl_warp.policies.actor import GroupActor, MLPActor
from torchrl_warp.policies.critic import MLPCritic, ValueNetwork
from torchrl_warp.policies.network import recognise

_ACTOR_STATISTICS, _CRITIC_STATISTICS = 4, 1


@dataclasses.dataclass
class Fit:
    """One network's update."""

    learner: Learner
    lesson: Lesson
    kernels: fused.Kernels
    parameters: list[torch.Tensor]
    totals: torch.Tensor  # of the statistics, by chunk
    data: dict[str, Any]  # the rest of a `Job`

    def adam_state(self, parameter: torch.Tensor) -> dict[str, torch.Tensor]:
        if not (state := self.learner.optimizer.state[parameter]):
            state["step"] = torch.zeros((), dtype=torch.float32, device="cpu")
            state.update(
                exp_avg=torch.zeros_like(parameter), exp_avg_sq=torch.zeros_like(parameter)
            )
        return state

    def job(self, gradient: torch.Tensor) -> fused.Job:
        states, lesson = list(map(self.adam_state, self.parameters)), self.lesson
        return fused.Job(
            parameters=self.parameters,
            exp_avg=[state["exp_avg"] for state in states],
            exp_avg_sq=[state["exp_avg_sq"] for state in states],
            gradient=gradient,
            scratch=self.kernels.scratch(max(map(len, lesson.minibatches))),
            order=lesson.orders,
            weights=lesson.weight.contiguous(),
            totals=self.totals,
            learning_rate=self.learner.optimizer.param_groups[0]["lr"],
            max_grad_norm=self.learner.settings.max_grad_norm,
            **self.data,
        )


def plan(learner: Learner, lesson: Lesson) -> list[Fit] | None:
    """The fits of the actor and of the critic, or None if TorchRL's loss must do the update."""
    if not _is_as_built(learner) or lesson.advantage.dtype is not torch.float32:
        return None
    settings, batch, frames = learner.settings, lesson.batch, lesson.batch.numel()
    agents = lesson.advantage.numel() // frames
    policy, value = learner.actor[0].module, learner.critic.module
    shown = [batch.get(key) for key in learner.actor[0].in_keys]
    distribution, log_volume, choices = _distribution(learner, lesson, shown)
    data = choices | {
        "inputs": policy.features(*shown),
        "log_probs": batch.get(learner.log_prob_key),
        "targets": lesson.advantage,
        "coefficient": settings.entropy,
        "clip_epsilon": settings.clip_epsilon,
    }
    loss = f"PolicyLoss<{agents}, {distribution}>"
    actor = _fit(learner, lesson, policy, data, _ACTOR_STATISTICS, loss=loss, log_volume=log_volume)

    inputs = value.features(*map(batch.get, learner.critic.in_keys))
    data = {"inputs": inputs, "targets": lesson.target, "coefficient": settings.critic_coeff}
    loss = f"ValueLoss<{math.prod(inputs.shape[2:-1])}>"
    critic = _fit(learner, lesson, value, data, _CRITIC_STATISTICS, loss=loss)
    return [actor, critic] if actor and critic else None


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
    learner: Learner, lesson: Lesson, shown: list[torch.Tensor]
) -> tuple[str, float, dict[str, Any]]:
    """Its C++ type and `log_volume`, and the tensors that it reads."""
    action = learner.actor[0].module.interface.action
    taken = lesson.batch.get(learner.key("action"))
    if isinstance(action, Discrete):
        arguments = ", ".join(map(literal, (action.masked, *action.sizes)))
        masks = shown[-1].bool() if action.masked else None
        return f"Categoricals<{arguments}>", 0.0, {"actions": taken.long(), "masks": masks}
    low, high = taken.new_tensor([action.low, action.high])
    units = ((taken - (high + low) / 2) / ((high - low) / 2)).float()
    log_volume = sum(math.log((b - a) / 2) for a, b in zip(action.low, action.high, strict=True))
    return "TanhNormals", log_volume, {"actions": units, "noise": torch.randn_like(units)}


def _fit(
    learner: Learner, lesson: Lesson, network: Any, data: Any, statistics: int, **loss: Any
) -> Fit | None:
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
    data = {name: v.contiguous() if torch.is_tensor(v) else v for name, v in data.items()}
    totals = kernels.empty(fused.MAX_CHUNKS, statistics).zero_()
    return Fit(learner, lesson, kernels, parameters, totals, data)


def update(fits: Sequence[Fit]) -> None:
    """Networks of one shape that are at the same step are updated side by side."""
    alike = defaultdict(list)
    for fit in fits:
        alike[fit.kernels, int(fit.adam_state(fit.parameters[0])["step"])].append(fit)
    for (kernels, taken), together in alike.items():
        first = together[0]
        adam, minibatches = first.learner.optimizer.defaults, first.lesson.minibatches
        gradients = kernels.empty(len(together), sum(each.numel() for each in first.parameters))
        jobs = list(map(Fit.job, together, gradients))
        for number, frames in enumerate(minibatches, taken + 1):
            kernels.backward(jobs, frames)
            processes.average(gradients)
            kernels.step(jobs, number, adam["betas"], adam["eps"])
        for fit in together:
            torch.autograd.graph.increment_version(fit.parameters)
            for parameter in fit.parameters:
                fit.adam_state(parameter)["step"].fill_(taken + len(minibatches))


def statistics(fits: Sequence[Fit]) -> torch.Tensor:
    """What `Learner.update` would have returned."""
    return torch.cat([fit.totals.sum(0) for fit in fits]) / len(fits[0].lesson.minibatches)
