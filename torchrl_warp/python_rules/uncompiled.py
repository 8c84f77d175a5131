"""Runs Python rules as they are: as the checker's reference, and one step at a time."""

import functools
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from torchrl_warp.core.declaration import Continuous, Field
from torchrl_warp.core.reference import Reference
from torchrl_warp.core.threefry import MASK, threefry
from torchrl_warp.kernels.layout import Layout, Slot, from_words
from torchrl_warp.python_rules.rules import RULES, Rules, phases


def _run(rules: Rules, rule: str) -> None:
    with np.errstate(divide="raise"):
        for phase in (phase for phase in phases(type(rules)) if phase.rule == rule):
            if not phase.per_agent:
                phase.function(rules)
                continue
            # Against the CPU kernel's order, so that the checker finds rules that depend on it.
            for agent in reversed(range(rules.agents)):
                phase.function(rules, agent)


def as_reference(rules: type[Rules]) -> type[Reference]:
    def run(reference: Reference, rule: str) -> None:
        instance = rules()
        instance.__dict__ = vars(reference)
        _run(instance, rule)

    methods = {rule: functools.partialmethod(run, rule) for rule in RULES}
    return type(rules.__name__, (Reference,), methods)


def _values(words: torch.Tensor, field: Field) -> Any:
    return from_words(words.view(1, -1), field).numpy()[0]


def _zeros(slot: Slot) -> Any:
    return _values(torch.zeros(slot.field.size, dtype=torch.int32, device="cpu"), slot.field)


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
        self._layout, self._rules, self._episode = layout, rules(), 0
        self._key = threefry((seed & MASK, seed >> 32), (row & MASK, row >> 32))
        tables = {
            name: _values(layout.table_words[slot.word :][: slot.field.size], slot.field)
            for name, slot in layout.tables.items()
        }
        vars(self._rules).update(
            params=SimpleNamespace(**{n: np.float32(value.item()) for n, value in params.items()}),
            tables=SimpleNamespace(**tables),
            constants=SimpleNamespace(**layout.declaration.constants),
            agents=layout.agents,
            episode_length=episode_length,
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_rules"), name)

    def reset(self) -> None:
        """Begins the next episode, and observes it."""
        rules, slots = self._rules, self._layout.slots
        self._episode += 1
        rules.episode_key = threefry(self._key, (self._episode, 0))
        rules.clock, rules.terminated = 0, False
        state = {name: _zeros(slots["state", name]) for name in self._layout.declaration.state}
        rules.state = SimpleNamespace(**state)
        _run(rules, "reset")
        self._observe()

    def step(self, action: Any) -> None:
        """Takes one step and observes it. With groups, `action` has one entry for each agent."""
        if not self._episode:
            raise RuntimeError("call reset() before step()")
        rules, layout = self._rules, self._layout
        field = layout.slots["action",].field
        given = field.checked("action", action).cpu().numpy().copy()
        for prefix, group in layout.groups_by_prefix.items():
            if isinstance(space := group.action, Continuous) and space.clip:
                own = given.reshape(layout.agents, -1)[layout.first_agent[prefix] :]
                own = own[: group.count, : len(space.low)]
                own.clip(space.low, space.high, out=own)
        rules.action, rules.reward = given[()], _zeros(layout.slots["reward",])
        rules.clock += 1
        _run(rules, "step")
        self._observe()

    def _observe(self) -> None:
        for (name, *_), slot in self._layout.slots.items():
            if slot.word in self._layout.observation_words:
                setattr(self._rules, name, _zeros(slot))
        _run(self._rules, "observe")
