"""The types of values in compiled rules, and the `Plan` by which an operation is compiled."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, errors, registry, types, typing
from numba.extending import lower_cast, models, register_model

from torchrl_warp.core.declaration import Field
from torchrl_warp.kernels.layout import Layout
from torchrl_warp.python_rules.fingerprint import unwrapped
from torchrl_warp.python_rules.rules import Phase, Rules

FLOAT, INT, BOOL = types.float32, types.int64, types.boolean
WORD, LONG, REAL = ir.IntType(32), ir.IntType(64), ir.FloatType()
POINTER = WORD.as_pointer()


class Refusal(Exception):
    """An operation cannot be compiled. The compiler adds where it stands."""


class Plan(NamedTuple):
    """The type of an operation's result, and `emit(code, *operands)`, which computes it."""

    type: types.Type
    emit: Callable[..., Any]


class Known(types.Dummy):
    """A Python object that exists only while compiling, such as a function, a module or a slice."""

    def __init__(self, value: Any) -> None:
        self.value = value
        super().__init__(getattr(value, "__name__", type(value).__name__))

    @property
    def key(self) -> Any:
        made_anew = isinstance(self.value, str | slice | BaseException)
        return repr(self.value) if made_anew else id(self.value)


class Array(types.IterableType):
    """The words of a field. `frozen` says why they cannot be written, if they cannot."""

    def __init__(self, label: str, shape: tuple[int, ...], kind: type, frozen: str = "") -> None:
        self.label, self.shape, self.kind, self.frozen = label, shape, kind, frozen
        super().__init__(f"{kind.__name__} array of shape {shape}")

    @property
    def key(self) -> Any:
        return self.label, self.shape, self.kind, self.frozen

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def reshaped(self, *shape: int) -> "Array":
        return Array(self.label, shape, self.kind, self.frozen)

    @property
    def value_type(self) -> types.Type:
        """What reading it gives: a number if it has no dimensions, and otherwise itself."""
        return self if self.shape else {float: FLOAT, int: INT, bool: BOOL}[self.kind]

    @property
    def iterator_type(self) -> "ArrayIterator":
        return ArrayIterator(self)

    def unify(self, context: Any, other: types.Type) -> "Array | None":
        if isinstance(other, Array) and (other.shape, other.kind) == (self.shape, self.kind):
            label = " or ".join(sorted({*self.label.split(" or "), *other.label.split(" or ")}))
            return Array(label, self.shape, self.kind, max(self.frozen, other.frozen))
        return None


class ArrayIterator(types.SimpleIteratorType):
    def __init__(self, array: Array) -> None:
        self.array = array
        super().__init__(f"iter{array.key}", array.reshaped(*array.shape[1:]).value_type)


@dataclass(frozen=True, eq=False)
class Scope:
    """What `self` means in one phase."""

    rules: type[Rules]
    layout: Layout
    phase: Phase


class Row(types.Type):
    """`self`, or its `part` such as "state": the addresses of a row and of the tables."""

    def __init__(self, scope: Scope, part: str = "") -> None:
        self.scope, self.part = scope, part
        super().__init__(f"self.{part}".rstrip("."))

    @property
    def key(self) -> Any:
        return self.scope, self.part


class Stream(types.Type):
    """What `self.random()` returns: the address of its key, clock and count of draws."""

    def __init__(self) -> None:
        super().__init__("random stream")


register_model(Known)(models.OpaqueModel)
for _type, _model in {
    Array: POINTER,
    Stream: POINTER,
    Row: ir.ArrayType(POINTER, 2),
    ArrayIterator: ir.ArrayType(POINTER, 2),
}.items():
    register_model(_type)(lambda manager, t, model=_model: models.PrimitiveModel(manager, t, model))
lower_cast(Array, Array)(lambda context, builder, source, target, value: value)


def kind(value: types.Type) -> type | None:
    """`float`, `int` or `bool` for a number, and None for anything else."""
    kinds = {types.Float: float, types.Integer: int, types.Boolean: bool}
    return next((kind for base, kind in kinds.items() if isinstance(value, base)), None)


def describe(value: types.Type) -> str:
    if number := kind(value):
        return number.__name__
    if isinstance(value, Array):
        return f"{value.label} ({value})"
    return f"tuple of {len(value)}" if isinstance(value, types.BaseTuple) else str(value)


class _Typing(typing.Context):
    """Numba's rules for types, except that an int and a float32 meet in float32."""

    def unify_pairs(self, first: types.Type, second: types.Type) -> types.Type | None:
        unified = super().unify_pairs(first, second)
        return FLOAT if unified == types.float64 else unified


# It shares the tables of Numba's own context, which other users of Numba keep unchanged.
TYPING = _Typing.__new__(_Typing)
registry.cpu_target.target_context.refresh()
TYPING.__dict__ = vars(registry.cpu_target.typing_context).copy()


def common_type(*values: types.Type) -> types.Type:
    if (common := TYPING.unify_types(*map(types.unliteral, values))) is None:
        raise Refusal(f"{', '.join(map(describe, values))} have no type in common")
    return common


def native(function: Any, *operands: types.Type) -> Plan:
    """What Numba itself makes of a function."""
    callee = TYPING.resolve_value_type(function)
    try:
        signature = TYPING.resolve_function_type(callee, tuple(map(types.unliteral, operands)), {})
    except errors.TypingError:
        signature = None
    if signature is None:
        raise Refusal(f"{function.__name__} cannot take {', '.join(map(describe, operands))}")

    def emit(code: Any, *values: Any) -> Any:
        arguments = list(map(code.cast, values, operands, signature.args))
        return code.context.get_function(callee, signature)(code.builder, arguments)

    return Plan(signature.return_type, emit)


def nothing(code: Any, *operands: Any) -> Any:
    return code.context.get_dummy_value()


NOTHING = Plan(types.none, nothing)


def tuple_of(items: Sequence[Plan]) -> Plan:
    """A tuple of plans that all take the same operands."""
    whole = types.BaseTuple.from_types([item.type for item in items])

    def emit(code: Any, *operands: Any) -> Any:
        pairs = zip(items, whole, strict=True)
        values = [code.cast(item.emit(code, *operands), item.type, to) for item, to in pairs]
        return code.context.make_tuple(code.builder, whole, values)

    return Plan(whole, emit)


def constant(value: Any, label: str = "a constant") -> Plan:
    """A Python value as compiled code sees it. Every float becomes a float32."""
    value = unwrapped(value.item() if isinstance(value, np.generic) else value)
    if isinstance(value, bool):
        return Plan(BOOL, lambda *_: ir.IntType(1)(value))
    if isinstance(value, int):
        if not -(2**63) <= value < 2**63:
            raise Refusal(f"{value} does not fit 64 bits")
        return Plan(types.IntegerLiteral(int(value)), lambda *_: LONG(int(value)))
    if isinstance(value, float):
        with np.errstate(over="ignore"):
            rounded = float(np.float32(value))
        return Plan(FLOAT, lambda *_: REAL(rounded))
    if isinstance(value, tuple | frozenset):
        items = value if isinstance(value, tuple) else sorted(value, key=repr)
        return tuple_of([constant(item, label) for item in items])
    if isinstance(value, list | np.ndarray):
        return _constant_array(value, label)
    return NOTHING if value is None else Plan(Known(value), nothing)


def _constant_array(value: Any, label: str) -> Plan:
    try:
        values = np.asarray(value)
        if not values.shape:
            return constant(values.item(), label)
        dtype = {"f": float, "b": bool}.get(values.dtype.kind, int)
        if dtype is not float:
            Field(values.shape, dtype).checked(label, values)
    except (TypeError, ValueError) as error:
        raise Refusal(f"{label} is not an array of numbers: {error}") from None
    words = values.astype(np.float32 if dtype is float else np.int32).view(np.int32).ravel()

    def emit(code: Any, *_: Any) -> Any:
        data = ir.ArrayType(WORD, len(words))(words.tolist())
        return cgutils.global_constant(code.module, "constant", data).bitcast(POINTER)

    return Plan(Array(label, values.shape, dtype, "it is a constant"), emit)


class Call(NamedTuple):
    """In place of a `Plan`: compile this Python function for the operation's operands."""

    function: Any
