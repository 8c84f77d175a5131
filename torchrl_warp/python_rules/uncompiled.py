"""Runs Python rules as they are: as the checker's reference, and one step at a time."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from torchrl_warp.core.declaration import Key
from torchrl_warp.core.reference import Reference
from torchrl_warp.core.threefry import MASK, threefry
from torchrl_warp.kernels.layout import Layout
from torchrl_warp.python_rules.plain_row import PlainRow
from torchrl_warp.python_rules.rules import RULES, Phase, Rules, phases


def _run(rules: Rules, every: list[Phase], rule: str) -> None:
    with np.errstate(divide="raise"):
        for phase in (phase for phase in every if phase.rule == rule):
            if not phase.per_agent:
                phase.function(rules)
                continue
            # Against the CPU kernel's order, so that the checker finds rules that depend on it.
            for agent in reversed(range(rules.agents)):
                phase.function(rules, agent)


def as_reference(rules: type[Rules]) -> type[Reference]:
    every = functools.cache(lambda: phases(rules))

    def run(reference: Reference, rule: str) -> None:
        instance = rules()
        instance.__dict__ = vars(reference)
        _run(instance, every(), rule)

    methods = {rule: functools.partialmethod(run, rule) for rule in RULES}
    return type(rules.__name__, (Reference,), methods)


class Uncompiled:
    """One environment. It has the attributes that its rules see, such as `state` and `reward`."""

    def __init__(
        self,
        rules: type[Rules],
        layout: Layout,
        params: Mapping[str, torch.Tensor],
        episode_length: int,
        seed: int,
        row: int,
    ) -> None:
        self._layout, self._row, self._rules = layout, PlainRow(layout, episode_length), rules()
        self._key = threefry((seed & MASK, seed >> 32), (row & MASK, row >> 32))
        self._phases, self._episode = phases(rules), 0
        values = {name: np.float32(value.item()) for name, value in params.items()}
        self._row.fill(self._rules, values, 0, self._key, {})

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_rules"), name)

    def reset(self) -> None:
        """Begins the next episode, and observes it."""
        self._episode += 1
        self._apply("reset", 0, {})
        self.observe()

    def step(self, action: Any) -> None:
        """Takes one step and observes it. With groups, `action` has one entry for each agent."""
        if not self._episode:
            raise RuntimeError("call reset() before step()")
        field, clock = self._layout.slots["action",].field, self._rules.clock + 1
        given = field.checked("action", action).cpu().numpy().copy()
        self._row.clip(given.reshape(self._layout.agents, -1))
        self._apply("step", clock, {**self._current(), ("action",): given})
        self.observe()

    def observe(self) -> None:
        """Sets the observations from `state`, as is needed after changing that by hand."""
        self._apply("observe", self._rules.clock, self._current(("action",), ("reward",)))

    def _current(self, *further: Key) -> dict[Key, Any]:
        keys = *self._row.state, ("terminated",), *further
        return {key: self._row.read(self._rules, key) for key in keys}

    def _apply(self, rule: str, clock: int, given: Mapping[Key, Any]) -> None:
        episode_key = threefry(self._key, (self._episode, 0))
        self._row.fill(self._rules, vars(self._rules.params), clock, episode_key, given)
        _run(self._rules, self._phases, rule)
