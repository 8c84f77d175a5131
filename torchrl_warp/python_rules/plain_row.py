"""A row as plain Python sees it: the attributes of a `Reference`, or of uncompiled rules."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from torchrl_warp.core.declaration import Continuous, Field, Key
from torchrl_warp.core.math import uint64
from torchrl_warp.kernels.layout import Layout, Slot, from_words

# Narrow ints are widened, so that arithmetic on them means what it does in the kernel.
_DTYPES: dict[type, type] = {float: np.float32, bool: np.bool_, np.uint64: np.uint64}


def observed(layout: Layout) -> list[Key]:
    """The slots that `observe` sets."""
    return [key for key, slot in layout.slots.items() if slot.word in layout.observation_words]


def stored_dtype(field: Field) -> Any:
    """NumPy's name for what the kernel's row holds."""
    return {float: np.float32, int: np.int32, bool: np.bool_}.get(field.dtype, field.dtype)


class _Words(np.ndarray):
    """An array of `np.uint64` whose elements are `uint64`s, which mix with other ints."""

    def __getitem__(self, index: Any) -> Any:
        value = super().__getitem__(index)
        return uint64(value) if isinstance(value, np.uint64) else value

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, _wrapped(value) if self.dtype == np.uint64 else value)

    def __iter__(self) -> Any:
        return (self[index] for index in range(len(self)))

    def __array_wrap__(self, array: Any, context: Any = None, scalar: bool = False) -> Any:  # type: ignore[override]
        return (array.view(_Words) if array.dtype == np.uint64 else np.asarray(array))[()]


class Fields(SimpleNamespace):
    """A flag or a `uint64` stays one whatever is assigned to it, as in the kernel."""

    def __setattr__(self, name: str, value: Any) -> None:
        kind: Any = type(vars(self).get(name))
        converts = kind in (uint64, np.bool_) and isinstance(value, int | np.integer)
        super().__setattr__(name, kind(value) if converts else value)


def _wrapped(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_wrapped(item) for item in value]
    return int(uint64(value)) if isinstance(value, int | np.integer) else value


def _seen(value: Any, field: Field) -> Any:
    """A copy of a field's value, as a number if it has no dimensions."""
    array: np.ndarray = np.array(value, _DTYPES.get(field.dtype, np.int64))
    return (array.view(_Words) if field.dtype is np.uint64 else array)[()]


class PlainRow:
    """Gives an object the attributes that a rule starts with, and reads back what it has set."""

    def __init__(self, layout: Layout, episode_length: int) -> None:
        self._layout, self._episode_length = layout, episode_length
        self.state = [key for key in layout.slots if key[0] == "state"]
        self.observed = observed(layout)
        scratch = [key for key in layout.slots if key[0] == "scratch" and len(key) == 2]
        self._keys = [*self.state, *scratch, ("action",), ("reward",), ("terminated",)]
        self._keys += self.observed
        self._tables = {name: self._table(slot) for name, slot in layout.tables.items()}
        self._constants = {
            name: np.float32(value) if isinstance(value, float) else value
            for name, value in layout.declaration.constants.items()
        }

    def _table(self, slot: Slot) -> Any:
        words = self._layout.table_words[slot.words.start : slot.words.stop]
        table = _seen(from_words(words.view(1, -1), slot.field).numpy()[0], slot.field)
        if isinstance(table, np.ndarray):
            table.flags.writeable = False
        return table

    def fill(
        self,
        target: Any,
        params: Mapping[str, Any],
        clock: int,
        episode_key: tuple[int, int],
        given: Mapping[Key, Any],
    ) -> None:
        """Fields that are not `given` start at zero."""
        vars(target).update(
            {key[0]: Fields() for key in self._keys if len(key) == 2},
            params=SimpleNamespace(**params),
            tables=SimpleNamespace(**self._tables),
            constants=SimpleNamespace(**self._constants),
            agents=self._layout.agents,
            episode_length=self._episode_length,
            clock=clock,
            episode_key=episode_key,
        )
        for key in self._keys:
            field = self._layout.slots[key].field
            value = _seen(given[key] if key in given else np.zeros(field.shape), field)
            setattr(_holder(target, key), key[-1], value)

    def read(self, target: Any, key: Key) -> np.ndarray:
        """What a rule has left in a field, unless storing it there would change its meaning."""
        field, name = self._layout.slots[key].field, ".".join(key)
        given = getattr(_holder(target, key), key[-1])
        value = np.array(_wrapped(given), object) if field.dtype is np.uint64 else np.asarray(given)
        if value.size != 1 and value.shape != field.shape:
            raise ValueError(f"{name} must have shape {field.shape}, got {value.shape}")
        stored = np.empty(field.shape, stored_dtype(field))
        with np.errstate(all="ignore"):
            stored[...] = value if value.shape == field.shape else value.reshape(())
        if field.dtype not in (float, bool) and (stored != value).any():
            if (value % 1 != 0).any():
                raise ValueError(f"{name} must hold whole numbers, got {value}")
            raise OverflowError(f"the value for {name} does not fit {stored.dtype}: {value}")
        return stored

    def clip(self, actions: np.ndarray) -> None:
        """Clips `[..., agents, width]` actions in place, as the engine does."""
        for prefix, group in self._layout.groups_by_prefix.items():
            if isinstance(space := group.action, Continuous) and space.clip:
                first = self._layout.first_agent[prefix]
                own = actions[..., first : first + group.count, : len(space.low)]
                own.clip(space.low, space.high, out=own)


def _holder(target: Any, key: Key) -> Any:
    return getattr(target, key[0]) if len(key) == 2 else target
