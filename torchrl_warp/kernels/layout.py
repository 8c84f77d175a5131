"""Lays a declaration out as a row of 32-bit words, and maps those words to TensorDict leaves."""

import functools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch

from torchrl_warp.core import checks
from torchrl_warp.core.declaration import (
    Continuous,
    Declaration,
    Field,
    Key,
    observation_fields,
)

MAX_ROW_WORDS = 2**29 - 1  # byte offsets within a row fit a 32-bit integer
MAX_LANE_WORDS = 96  # beyond this, a row no longer fits in registers
MAX_LEAVES = 96

FLAGS = ("done", "terminated", "truncated")
_INT, _FLAG = Field((), int), Field((), bool)
_TAKEN_KEYS = {"next", "collector", "action", "reward", "step_count", "episode_reward", *FLAGS}


@dataclass(frozen=True)
class Slot:
    """A field's place among the words of a row, or of the tables."""

    word: int
    field: Field


@dataclass(frozen=True)
class Leaf:
    """One tensor of a TensorDict. Each of `agents` gives it `width` words, `stride` apart."""

    key: Key
    field: Field
    shape: tuple[int, ...]
    word: int
    agents: int
    stride: int

    @property
    def width(self) -> int:
        return self.field.size

    @property
    def dtype(self) -> torch.dtype:
        return self.field.torch_dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def to_words(values: torch.Tensor) -> torch.Tensor:
    return values.view(torch.int32) if values.is_floating_point() else values.to(torch.int32)


def from_words(words: torch.Tensor, field: Field) -> torch.Tensor:
    """A copy of `[n, size]` words as `n` values of the field."""
    values = words.view(torch.float32) if field.dtype is float else words
    copy = values.to(field.torch_dtype, copy=True, memory_format=torch.contiguous_format)
    return copy.view(len(words), *field.shape)


class Layout:
    """The row of one kernel. Its first `stored_words` last between calls; the rest are scratch.

    `policy_outputs` are what an in-kernel actor records beside each group's action.
    """

    def __init__(
        self,
        declaration: Declaration,
        params: Iterable[str],
        episode_stats: bool,
        policy_outputs: Mapping[Key, Mapping[str, Field]] | None = None,
    ) -> None:
        self.declaration = declaration
        self.params = tuple(params)
        self.episode_stats = episode_stats
        self.groups_by_prefix = declaration.groups_by_prefix
        self.first_agent: dict[Key, int] = {}
        self.agents = 0
        for prefix, group in self.groups_by_prefix.items():
            self.first_agent[prefix] = self.agents
            self.agents += group.count
        self.slots: dict[Key, Slot] = {}
        self.words = 0

        self._add_stored()
        self.stored_words = self.words
        for name in ("selected", "playing", "ended", "done", "is_init"):
            self._add((name,), _FLAG)
        self._add(("rule_failure",), _INT)
        self._add(("episode_key",), Field(2, int))
        self._add(("reward",), self._per_agent(Field()))
        self.actions = self._add_actions()
        first_observation = self.words
        self.observations = self._add_observations()
        self.observation_words = range(first_observation, self.words)
        # Last, so that every other word lies where it does in a kernel without an actor.
        self.choices = self.actions + self._add_by_group(policy_outputs or {}, "policy_")

        self.flags = [self._root_leaf(name, name, bool) for name in FLAGS]
        self.stats = self._stat_leaves() if episode_stats else []
        self.view = self.observations + self.stats + self.flags
        self.rewards = self._reward_leaves("reward")
        self.root = self.choices + self.view
        self.next = self.view + self.rewards
        self.leaves = self.root + self.rewards
        checks.integer("the number of tensors in a step", len(self.leaves), 1, MAX_LEAVES)

        # Decided by the stored words and the view alone, so an actor's kernel shares the store.
        small = self.stored_words + len(self.observation_words) <= MAX_LANE_WORDS
        self.lanes = small and not declaration.groups
        self.tables, self.table_words = _pack_tables(declaration.tables)

    def _add(self, name: Key, field: Field) -> Slot:
        if name in self.slots or name[0] in ("tables", "constants", "random"):
            raise ValueError(f"the name {name[-1]!r} is already in use in the row")
        slot = self.slots[name] = Slot(self.words, field)
        self.words += field.size
        if self.words > MAX_ROW_WORDS:
            raise MemoryError(
                f"one environment needs {4 * self.words:,} bytes or more, because of "
                f"{name[-1]!r}; the limit is {4 * MAX_ROW_WORDS:,}"
            )
        return slot

    def _per_agent(self, field: Field) -> Field:
        return Field((self.agents, *field.shape), field.dtype) if self.declaration.groups else field

    def _add_stored(self) -> None:
        for name in self.params:
            self._add(("params", name), Field())
        self._add(("episode_length",), _INT)
        self._add(("key",), Field(2, int))
        self._add(("episode",), _INT)
        self._add(("clock",), Field((), int, 0, 2**31 - 2))
        self._add(("terminated",), _FLAG)
        self._add(("truncated",), _FLAG)
        self._add(("episode_reward",), self._per_agent(Field()))
        first = self.words
        for name, field in self.declaration.state.items():
            self._add(("state", name), field)
        self.state_words = range(first, self.words)

    def _add_shared(self, name: str, fields: Iterable[Field], dtype: type) -> Slot:
        """One array for all agents. Where groups differ in shape, it is flat and the widest."""
        shapes = {field.shape for field in fields}
        shape = shapes.pop() if len(shapes) == 1 else max(map(math.prod, shapes))
        return self._add((name,), self._per_agent(Field(shape, dtype)))

    def _group_leaf(self, prefix: Key, key: Key, field: Field, slot: Slot) -> Leaf:
        count, stride = self.groups_by_prefix[prefix].count, slot.field.size // self.agents
        shape = (count, *field.shape) if prefix else field.shape
        word = slot.word + self.first_agent[prefix] * stride
        return Leaf((*prefix, *key), field, shape, word, count, stride)

    def _root_leaf(self, key: str, name: str, dtype: type) -> Leaf:
        return Leaf((key,), Field(1, dtype), (1,), self.slots[name,].word, 1, 1)

    def _add_actions(self) -> list[Leaf]:
        fields = {prefix: group.action.field for prefix, group in self.groups_by_prefix.items()}
        real = [isinstance(group.action, Continuous) for group in self.groups_by_prefix.values()]
        action = self._add_shared("action", fields.values(), float if any(real) else int)
        # Beside continuous groups, rules read discrete actions as floats, but batches hold ints.
        mixed = any(real) and not all(real)
        whole = self._add_shared("discrete_action", fields.values(), int) if mixed else action
        return [
            self._group_leaf(prefix, ("action",), field, action if field.dtype is float else whole)
            for prefix, field in fields.items()
        ]

    def _add_by_group(self, fields: Mapping[Key, Mapping], slot_prefix: str = "") -> list[Leaf]:
        by_key: dict[Key, dict[Key, Field]] = {}
        for prefix, named in fields.items():
            for key, field in named.items():
                by_key.setdefault(key if isinstance(key, tuple) else (key,), {})[prefix] = field
        leaves = []
        for key, by_group in by_key.items():
            dtype, *others = {field.dtype for field in by_group.values()}
            if others:
                raise ValueError(f"groups disagree on the dtype of {key}")
            slot = self._add_shared(slot_prefix + "_".join(key), by_group.values(), dtype)
            leaves += [self._group_leaf(p, key, field, slot) for p, field in by_group.items()]
        return leaves

    def _add_observations(self) -> list[Leaf]:
        own = {
            p: observation_fields(g.observation, g.action) for p, g in self.groups_by_prefix.items()
        }
        has_groups = bool(self.declaration.groups)
        shared = observation_fields(self.declaration.observation, None) if has_groups else {}
        for first, *_ in (key for fields in (*own.values(), shared) for key in fields):
            if first in _TAKEN_KEYS or first in ("state", "params", *self.declaration.groups):
                raise ValueError(f"an observation cannot be named {first!r}: the name is in use")
        leaves = self._add_by_group(own)
        for key, field in shared.items():
            slot = self._add(("_".join(key),), field)
            leaves.append(Leaf(key, field, field.shape, slot.word, 1, field.size))
        return leaves

    def _reward_leaves(self, name: str) -> list[Leaf]:
        return [
            self._group_leaf(p, (name,), Field(1), self.slots[name,]) for p in self.groups_by_prefix
        ]

    def _stat_leaves(self) -> list[Leaf]:
        return [
            self._root_leaf("step_count", "clock", int),
            self._root_leaf("is_init", "is_init", bool),
            *self._reward_leaves("episode_reward"),
        ]

    def find(self, key: Key) -> int:
        """A leaf's index, or -1."""
        return next((i for i, leaf in enumerate(self.leaves) if leaf.key == key), -1)

    @functools.cached_property
    def group_dims(self) -> dict[Key, tuple[int, ...]]:
        """The batch dimensions that nested TensorDicts add to their root's."""
        dims = {prefix: (group.count,) for prefix, group in self.groups_by_prefix.items() if prefix}
        return {**dims, **{("next", *prefix): count for prefix, count in dims.items()}}

    @functools.cached_property
    def step_bytes(self) -> int:
        """The size of one row's transition in a batch."""
        return sum(leaf.nbytes for leaf in self.root + self.next)


def _pack_tables(tables: Mapping[str, object]) -> tuple[dict[str, Slot], torch.Tensor]:
    slots, words, size = {}, [torch.empty(0, dtype=torch.int32, device="cpu")], 0
    for name, value in tables.items():
        values = checks.tensor(f"table {name}", value).cpu()
        dtype = float if values.is_floating_point() else bool if values.dtype is torch.bool else int
        field = Field(values.shape, dtype)
        slots[name] = Slot(size, field)
        words.append(to_words(field.checked(f"table {name}", values)).flatten())
        size += field.size
    return slots, torch.cat(words)
