"""What an environment says about itself: state, observations, actions, tables and parameters."""

import keyword
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from torchrl_warp.core import checks

Key = tuple[str, ...]

# A Field's dtype by its name in NumPy and torch. `float` and `int` are 32 bits wide in a row.
_DTYPES: dict[str, type] = {
    "float32": float,
    "int32": int,
    "bool": bool,
    "uint8": np.uint8,
    "int8": np.int8,
    "int64": np.int64,
    "uint64": np.uint64,
}
_ROW_DTYPES: dict[type, torch.dtype] = {
    dtype: getattr(torch, name) for name, dtype in _DTYPES.items()
}


def check_name(name: object) -> None:
    """Names become identifiers in generated source, so nothing else may pass for one."""
    plain = isinstance(name, str) and name.isascii() and name.isidentifier()
    if not plain or keyword.iskeyword(str(name)) or str(name).startswith("_"):
        raise ValueError(f"{name!r} is not a usable name: use letters, digits and underscores")


def _field_dtype(given: Any) -> type:
    if any(given is plain for plain in (float, int, bool)):
        return given
    is_numpy = isinstance(given, np.dtype) or any(given is t for t in np.sctypeDict.values())
    name = np.dtype(given).name if is_numpy else None
    name = str(given).removeprefix("torch.") if isinstance(given, torch.dtype) else name
    if name not in _DTYPES:
        raise TypeError(
            f"a Field's dtype must be float, int or bool, or NumPy's or torch's "
            f"{', '.join(_DTYPES)}; got {given!r}"
        )
    return _DTYPES[name]


@dataclass(frozen=True, init=False)
class Field:
    """An array of numbers or flags: part of a state or an observation.

    `dtype` is `float` (float32), `int` (int32) or `bool`, or NumPy's or torch's name for one of
    those or for uint8, int8, int64 or uint64. An `int` is an int64 in tensors.

    `low` and `high` are inclusive. States from outside are checked against them, so an integer
    that the rules use as an index must have both.
    """

    shape: tuple[int, ...]
    dtype: type
    low: float | None
    high: float | None

    def __init__(
        self,
        shape: int | Sequence[int] = (),
        dtype: Any = float,
        low: float | None = None,
        high: float | None = None,
    ) -> None:
        sizes = shape if isinstance(shape, Sequence) else [shape]
        dtype = _field_dtype(dtype)
        if len(sizes) > 4:
            raise ValueError(f"a Field has at most 4 dimensions, got shape {shape}")
        if low is not None and high is not None and low > high:
            raise ValueError(f"a Field's low ({low}) is above its high ({high})")
        sizes = tuple(checks.integer("a Field's shape", size, 1) for size in sizes)
        vars(self).update(shape=sizes, dtype=dtype, low=low, high=high)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def torch_dtype(self) -> torch.dtype:
        """The dtype that users see."""
        return torch.int64 if self.dtype is int else _ROW_DTYPES[self.dtype]

    @property
    def numpy_dtype(self) -> np.dtype:
        return np.dtype(str(self.torch_dtype).removeprefix("torch."))

    @property
    def row_dtype(self) -> torch.dtype:
        """The dtype that rules see."""
        return torch.int32 if self.dtype is bool else _ROW_DTYPES[self.dtype]

    def checked(self, name: str, value: Any, batch: tuple[int, ...] = ()) -> torch.Tensor:
        """Returns `value` in this field's dtype, if it has its shape and is within its bounds."""
        values = checks.tensor(name, value)
        if values.shape != (*batch, *self.shape):
            expected = [*batch, *self.shape]
            raise ValueError(f"{name} must have shape {expected}, got {list(values.shape)}")
        if self.dtype is float:
            values = values.float()
            checks.everywhere(name, values.isfinite(), values, "finite in float32")
        else:
            values = self._whole(name, values)
        # NumPy compares every integer exactly, and torch cannot compare a uint64 at all.
        exact: Any = values.cpu().numpy() if self.dtype is not float else values
        if self.low is not None:
            checks.everywhere(name, exact >= self.low, values, f"at least {self.low}")
        if self.high is not None:
            checks.everywhere(name, exact <= self.high, values, f"at most {self.high}")
        return values

    def _whole(self, name: str, values: torch.Tensor) -> torch.Tensor:
        if self.dtype is bool:
            least, most, kind = 0, 1, "true or false"
        else:
            limits = torch.iinfo(self.row_dtype)
            least, most = limits.min, limits.max
            kind = f"a whole number from {least} to {most}" if self.dtype is not int else ""
        real = values.is_floating_point() or values.dtype is torch.bool
        exact = (values.double() if real else values).cpu().numpy()
        whole = (exact == exact.round()) & (exact >= least) & (exact < most + 1)
        checks.everywhere(name, whole, values, kind or "a 32-bit integer")
        return values.to(self.torch_dtype)


@dataclass(frozen=True, init=False)
class Discrete:
    """A choice among `n`; with several sizes, one choice for each.

    With `masked=True` the rules also fill `action_mask`: one flag per choice, sizes end to end.
    """

    sizes: tuple[int, ...]
    masked: bool

    def __init__(self, *sizes: int, masked: bool = False) -> None:
        checks.integer("the number of Discrete sizes", len(sizes), 1, 256)
        sizes = tuple(checks.integer("a Discrete size", size, 1, 2**24) for size in sizes)
        vars(self).update(sizes=sizes, masked=masked)

    @property
    def field(self) -> Field:
        return Field(len(self.sizes) if len(self.sizes) > 1 else (), int)


@dataclass(frozen=True, init=False)
class Continuous:
    """Real numbers between `low` and `high`, which are scalars or have one value per component.

    Actions outside are clipped before the rules see them, unless `clip=False`.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    clip: bool

    def __init__(self, low: Any, high: Any, size: int = 1, *, clip: bool = True) -> None:
        *bounds, _ = np.broadcast_arrays(low, high, np.empty(size))
        low, high = (bound.astype(np.float32) for bound in bounds)
        if low.ndim != 1 or not (np.isfinite([low, high]).all() and (low < high).all()):
            raise ValueError(f"Continuous needs finite bounds with low < high, got {low}, {high}")
        checks.integer("a Continuous size", len(low), 1, 256)
        vars(self).update(low=tuple(low.tolist()), high=tuple(high.tolist()), clip=clip)

    @property
    def field(self) -> Field:
        return Field(len(self.low))


Action = Discrete | Continuous
Observation = Field | Mapping[Any, Field]


def observation_fields(observation: Observation | None, action: Action | None) -> dict[Key, Field]:
    """Every observed array by its key, the action mask included."""
    named = {"observation": observation} if isinstance(observation, Field) else observation or {}
    fields = {key if isinstance(key, tuple) else (key,): value for key, value in named.items()}
    for key, value in fields.items():
        for part in key:
            check_name(part)
        if not isinstance(value, Field):
            raise TypeError(f"observation {key} must be a Field, got {value!r}")
    if isinstance(action, Discrete) and action.masked:
        fields["action_mask",] = Field(sum(action.sizes), bool)
    return fields


def _check_fields(what: str, fields: Any) -> None:
    if not isinstance(fields, Mapping) or not all(isinstance(f, Field) for f in fields.values()):
        raise TypeError(f"{what} must map names to Fields, got {fields!r}")
    for name in fields:
        check_name(name)


@dataclass(frozen=True)
class Group:
    """Agents that share an observation layout, an action space and their named `info`."""

    count: int
    observation: Observation
    action: Action
    info: Mapping[str, Field] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """One configuration of an environment.

    A single agent has `observation` and `action`. Several have `groups`, numbered through in
    order, and then `observation` is an optional view of the whole game. `constants` are compiled
    into the kernel; `tables` are read-only arrays or scalars that all rows share.

    `scratch` is zero at the start of each rule, and lasts through that rule's phases. `info` is
    filled with the observations and appears under "info", where `MLPActor` does not read it.

    With `players`, that many take turns at being the single agent. The state gains the field
    `player`, which says who is to move, and `reward` has an entry for each player.
    """

    state: Mapping[str, Field]
    observation: Observation | None = None
    action: Action | None = None
    groups: Mapping[str, Group] = field(default_factory=dict)
    constants: Mapping[str, bool | int | float] = field(default_factory=dict)
    tables: Mapping[str, Any] = field(default_factory=dict)
    scratch: Mapping[str, Field] = field(default_factory=dict)
    info: Mapping[str, Field] = field(default_factory=dict)
    players: int | None = None

    def __post_init__(self) -> None:
        if self.players is not None:
            self._add_player()
        for name in (*self.state, *self.groups, *self.constants, *self.tables):
            check_name(name)
        if not self.state or not all(isinstance(value, Field) for value in self.state.values()):
            raise TypeError(f"state must map one or more names to Fields, got {self.state!r}")
        if "episode" in self.state:
            raise ValueError("the state name 'episode' is taken by the engine's own state")
        if (self.action is None) != bool(self.groups):
            raise ValueError("declare either an action (one agent) or groups, and not both")
        for prefix, group in self.groups_by_prefix.items():
            who = f"group {prefix[0]!r}" if prefix else "the agent"
            checks.integer(f"the count of {who}", group.count, 1)
            if not isinstance(group.action, Action):
                raise TypeError(f"{who} needs a Discrete or Continuous action: {group.action!r}")
            if not observation_fields(group.observation, None):
                raise ValueError(f"{who} needs an observation")
            _check_fields(f"the info of {who}", group.info)
        _check_fields("scratch", self.scratch)
        _check_fields("info", self.info)
        for name, value in self.constants.items():
            if not isinstance(value, int | float | np.number | np.bool_) or not np.isfinite(value):
                raise TypeError(f"constant {name} must be a flag or a finite number: {value!r}")

    def _add_player(self) -> None:
        if self.groups:
            raise ValueError("players take turns at one action, so they cannot go with groups")
        players = checks.integer("players", self.players, 2, 256)
        player = Field((), int, 0, players - 1)
        _check_fields("state", self.state)
        if self.state.get("player", player) != player:
            raise ValueError("with players, the state has 'player' already: do not declare it")
        vars(self).update(players=players, state={**self.state, "player": player})

    @property
    def groups_by_prefix(self) -> dict[Key, Group]:
        """The groups by key prefix. A single agent is a group of one, with no prefix."""
        if self.action is not None:
            return {(): Group(1, self.observation or {}, self.action)}
        return {(name,): group for name, group in self.groups.items()}


class Parameter:
    """A real number that each row has its own value of, and that may change between steps.

    As a class attribute of an environment it is also a constructor argument. Reading it from an
    instance gives a copy of shape `[num_envs]`; assigning calls `set_params`.
    """

    def __init__(
        self,
        default: float,
        *,
        low: float | None = None,
        high: float | None = None,
        positive: bool = False,
    ) -> None:
        self.default, self.low, self.high, self.positive = default, low, high, positive

    def __set_name__(self, owner: type, name: str) -> None:
        check_name(name)
        self.name = name

    def __get__(self, env: Any, owner: type) -> Any:
        return self if env is None else env.get_param(self.name)

    def __set__(self, env: Any, value: Any) -> None:
        env.set_params(**{self.name: value})

    def checked(self, value: Any, rows: int) -> torch.Tensor:
        """Returns one value, or one per row, as float32."""
        values = checks.tensor(self.name, value)
        if values.numel() != 1 and values.shape not in ((rows,), (rows, 1)):
            shape = list(values.shape)
            raise ValueError(f"{self.name} takes one value or one per row ({rows}), got {shape}")
        values = values.squeeze()
        values = Field((), float, self.low, self.high).checked(self.name, values, values.shape)
        if self.positive:
            checks.everywhere(self.name, values > 0, values, "positive")
        return values
