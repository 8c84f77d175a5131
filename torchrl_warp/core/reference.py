"""The base of references: one environment's rules in plain NumPy, to check its kernel against."""

import math
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from torchrl_warp.core.threefry import MASK, threefry


class Random:
    """The same draws as the kernel's `tw::Random`. Python rules compile `integer` and `choice`."""

    def __init__(self, episode_key: tuple[int, int], clock: int, stream: int) -> None:
        self._key = (episode_key[0], (episode_key[1] + int(stream)) & MASK)
        self._clock, self._draws = clock, 0

    def bits(self) -> int:
        pair, half = divmod(self._draws, 2)
        self._draws += 1
        return threefry(self._key, (self._clock, pair))[half]

    def uniform(self, low: float = 0.0, high: float = 1.0) -> np.float32:
        unit = np.float32((self.bits() >> 8) / 2**24)
        return np.float32(low) + (np.float32(high) - np.float32(low)) * unit

    def integer(self, low: int = 0, high: int | None = None, *, count: int | None = None) -> int:
        """One of `range(count)` or of `range(low, high)`. A single argument is the count."""
        if high is None:
            low, high = 0, low if count is None else count
        if not 0 < high - low < 2**31:
            raise ValueError("integer() needs a count from 1 to 2**31 - 1")
        return low + self._below(high - low)

    def choice(self, mask: Any) -> int:
        """The index of one of the true entries of `mask`, as `np.ravel` orders them."""
        flags = np.ravel(mask)
        count = int(np.count_nonzero(flags))
        if count == 0:
            raise ValueError("choice() needs a mask with a true entry")
        rank, seen, index = self._below(count), 0, 0
        for flag in flags[:-1]:
            seen += bool(flag)
            index += seen <= rank
        return int(index)

    def _below(self, count: int) -> int:
        return self.bits() * int(count) >> 32

    def normal(self) -> float:
        radius = math.sqrt(-2 * math.log(1 - self.uniform()))
        return radius * math.cos(2 * math.pi * float(self.uniform()))


class Reference:
    """One environment, with the attributes that its kernel's `Rules` has.

    `state`, `params`, `tables` and `constants` are namespaces. `clock` has already advanced when
    `step` is called. `action`, `reward` and each observation are scalars or arrays, whose first
    index is the agent if there are groups. Rewards and observations start at zero, and so does
    the state in `reset`. Numbers come as float32, int64 or bool, and may be set in any precision.
    Each call gets a new instance, so only `state` lasts from one to the next.
    """

    scenarios: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Constructor arguments, by name, that reach rules which random play from the defaults would
    not. The checker adds them to its default scenarios."""

    state: SimpleNamespace
    params: SimpleNamespace
    tables: SimpleNamespace
    constants: SimpleNamespace
    agents: int
    clock: int
    episode_length: int
    episode_key: tuple[int, int]
    action: Any
    reward: Any
    terminated: Any
    observation: Any

    def random(self, stream: int = 0) -> Random:
        """This step's random stream with the given number."""
        return Random(self.episode_key, self.clock, stream)

    def reset(self) -> None:
        """Sets `state` to a start."""
        raise NotImplementedError

    def step(self) -> None:
        """Applies `action` to `state`, and sets `reward` and `terminated`."""
        raise NotImplementedError

    def observe(self) -> None:
        """Sets the observations from `state`."""
        raise NotImplementedError
