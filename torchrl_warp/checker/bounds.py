"""Holds every state and observation of a run to the bounds that its field declares."""

import numpy as np
import torch

from torchrl_warp.checker.trace import Trace
from torchrl_warp.checker.verdict import Judge
from torchrl_warp.compat.tree import exact_copy
from torchrl_warp.core.declaration import Field, Key


def check_bounds(judge: Judge, trace: Trace) -> None:
    """Fails at the earliest step, and there at the lowest row, that has a value outside."""
    layout, frames = judge.env.engine.layout, trace.with_states()
    fields: dict[Key, Field] = {("state", n): f for n, f in layout.declaration.state.items()}
    fields |= {leaf.key: leaf.field for leaf in layout.observations}
    fields |= {("next", *key): field for key, field in fields.items()}
    found = [
        (places[0].tolist(), key)
        for key, field in fields.items()
        if len(
            places := _outside(frames[key].view(field.torch_dtype), field).transpose(0, 1).nonzero()
        )
    ]
    if not found:
        return
    (step, row, *index), key = min(found, key=lambda each: each[0][:2])
    field = fields[key]
    value = frames[key].view(field.torch_dtype)[(row, step, *index)].item()
    shown = key[0] if len(key) == 1 else key
    judge.of("declared bounds").fail(
        f"first at step {step}, row {row}, key {shown!r}{f', index {index}' if index else ''}\n"
        f"  got {value:.10g}, but the field has low={field.low}, high={field.high}",
        step=step,
        row=row,
        key=shown,
        feature=tuple(index),
        actual=value,
        state=exact_copy(trace.before[:, step]),
        action=exact_copy(trace.actions[:, step]),
    )


def _outside(values: torch.Tensor, field: Field) -> torch.Tensor:
    exact = values.numpy()  # torch would wrap a bound that the dtype cannot hold
    inside = np.ones_like(exact, bool)
    if field.low is not None:
        inside &= exact >= field.low
    if field.high is not None:
        inside &= exact <= field.high
    return torch.from_numpy(~inside)
