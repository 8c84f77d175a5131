"""Gymnasium's spaces for a declaration, and observations in their form."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import ArrayLike

from torchrl_warp.adapters.arrays import Arrays
from torchrl_warp.core.declaration import Action, Continuous, Discrete, Field, Key
from torchrl_warp.env.base import Env

_MASK = ("action_mask",)

Bounds = tuple[ArrayLike, ArrayLike]


def action_space(action: Action) -> spaces.Space:
    if isinstance(action, Continuous):
        return spaces.Box(*np.array([action.low, action.high], np.float32))
    sizes = action.sizes
    return spaces.Discrete(sizes[0]) if len(sizes) == 1 else spaces.MultiDiscrete(list(sizes))


def observation_bounds(env: Env) -> Bounds | None:
    """A `Field` cannot declare bounds that follow the parameters, so a method may give them."""
    return env.observation_bounds() if hasattr(type(env), "observation_bounds") else None


class Observations:
    """A lone "observation" is an array. Anything more is a dict, nested as the keys are.

    An action mask has the form that `action_space.sample(mask=...)` takes.
    """

    def __init__(
        self,
        fields: Mapping[Key, Field],
        prefix: Key = (),
        action: Action | None = None,
        bounds: Bounds | None = None,
    ) -> None:
        self._fields, self._prefix, self._bounds = fields, prefix, bounds
        self._choices = action.sizes if isinstance(action, Discrete) and action.masked else ()
        self._is_lone = list(fields) == [("observation",)]

    def space(self) -> spaces.Space:
        """A new one, as each has a random generator of its own."""
        boxes: dict[Key, Any] = {key: _box(field) for key, field in self._fields.items()}
        if self._bounds and (box := boxes.get(("observation",))):
            low, high = np.array(self._bounds, box.dtype)
            if low.shape == box.shape:  # a subclass may observe something else
                boxes["observation",] = spaces.Box(low, high, dtype=box.dtype)
        if self._choices:
            masks = [spaces.Box(0, 1, (size,), np.int8) for size in self._choices]
            boxes[_MASK] = masks[0] if len(masks) == 1 else spaces.Tuple(masks)
        return boxes["observation",] if self._is_lone else _nested(boxes, spaces.Dict)

    def read(self, arrays: Arrays, *index: int) -> Any:
        """The observation of the row or agent at `index`, or of all."""
        at: Any = (*index, ...)  # the ellipsis keeps a single number an array
        if self._is_lone:
            return arrays[*self._prefix, "observation"][at]
        values: dict[Key, Any] = {key: arrays[self._prefix + key][at] for key in self._fields}
        if self._choices:
            ends = list(itertools.accumulate(self._choices))
            masks = np.split(values[_MASK].view(np.int8), ends[:-1], axis=-1)
            values[_MASK] = masks[0] if len(masks) == 1 else tuple(masks)
        return _nested(values, dict)


def _box(field: Field) -> spaces.Box:
    if field.dtype is bool:
        return spaces.Box(0, 1, field.shape, np.bool_)  # type: ignore[arg-type]
    least, most = -np.inf, np.inf
    if field.dtype is not float:
        limits = torch.iinfo(field.row_dtype)
        least, most = limits.min, limits.max
    low = least if field.low is None else max(field.low, least)
    high = most if field.high is None else min(field.high, most)
    return spaces.Box(low, high, field.shape, field.numpy_dtype.type)


def _nested(values: Mapping[Key, Any], kind: Callable[[dict[str, Any]], Any]) -> Any:
    if () in values:
        return values[()]
    below: dict[str, dict[Key, Any]] = {}
    for key, value in values.items():
        below.setdefault(key[0], {})[key[1:]] = value
    return kind({name: _nested(held, kind) for name, held in below.items()})
