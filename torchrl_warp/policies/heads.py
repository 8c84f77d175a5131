"""How an actor's outputs become a distribution. csrc/engine/sampling.h samples the same ones."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch.distributions import Categorical, Distribution
from torchrl import modules

from torchrl_warp.core.declaration import Action, Discrete, Field

MASKED_LOGIT = -1e9  # finite, so that a probability of 0 times it is 0
LOG_SCALE_RANGE = (-5.0, 2.0)


class IndependentCategoricals(Distribution):
    """Independent choices, whose logits lie end to end in the last dimension."""

    arg_constraints: ClassVar[dict[str, Any]] = {}  # type: ignore[misc]

    def __init__(self, logits: torch.Tensor, sizes: Sequence[int]) -> None:
        parts = logits.split(list(sizes), -1)
        self.heads = [Categorical(logits=part, validate_args=False) for part in parts]
        super().__init__(logits.shape[:-1], torch.Size([len(sizes)]), validate_args=False)

    def sample(self, sample_shape: Any = ()) -> torch.Tensor:
        return torch.stack([head.sample(sample_shape) for head in self.heads], -1)

    def log_prob(self, value: torch.Tensor) -> torch.Tensor:
        pairs = zip(self.heads, value.unbind(-1), strict=True)
        return torch.stack([head.log_prob(choice) for head, choice in pairs]).sum(0)

    def entropy(self) -> torch.Tensor:
        return torch.stack([head.entropy() for head in self.heads]).sum(0)

    @property
    def mode(self) -> torch.Tensor:
        return torch.stack([head.mode for head in self.heads], -1)

    deterministic_sample = mode


class TanhNormal(modules.TanhNormal):
    """While collecting, scores the rounded action, as the kernel does and as a loss later will.
    TorchRL scores the sample before the tanh, which near the bounds is another number."""

    def rsample_and_log_prob(self, sample_shape: Any = ()) -> tuple[torch.Tensor, torch.Tensor]:
        if torch.is_grad_enabled():
            return super().rsample_and_log_prob(sample_shape)
        action = self.rsample(torch.Size(sample_shape))
        return action, self.log_prob(action)


def output_fields(action: Action) -> dict[str, Field]:
    """The arguments of the distribution, in the order of the network's outputs."""
    if isinstance(action, Discrete):
        return {"logits": Field(sum(action.sizes))}
    return {"loc": action.field, "scale": action.field}


def distribution(action: Action) -> tuple[type[Distribution], dict[str, Any]]:
    if not isinstance(action, Discrete):
        bounds = torch.tensor([action.low, action.high], dtype=torch.float32, device="cpu")
        return TanhNormal, {"low": bounds[0], "high": bounds[1]}
    if len(action.sizes) == 1:
        return Categorical, {"validate_args": False}
    return IndependentCategoricals, {"sizes": action.sizes}


def arguments(action: Action, outputs: torch.Tensor, mask: torch.Tensor | None) -> Any:
    """The values of `output_fields`. A choice whose mask allows nothing is left unmasked."""
    if not isinstance(action, Discrete):
        loc, log_scale = outputs.chunk(2, -1)
        return loc, log_scale.clamp(*LOG_SCALE_RANGE).exp()
    if mask is None:
        return outputs
    banned = [~part & part.any(-1, keepdim=True) for part in mask.split(list(action.sizes), -1)]
    return outputs.masked_fill(torch.cat(banned, -1), MASKED_LOGIT)
