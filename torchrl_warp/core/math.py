"""Maths for Python rules, on float32 numbers and arrays.

Compiled rules call the functions of csrc/engine/math.h in place of these, and in place of those of
the same names in `math` and NumPy. These serve uncompiled rules, and agree with them to rounding.
"""

import operator
from collections.abc import Callable
from math import inf as inf
from math import pi
from typing import Any

import numpy as np

STANDARD = (
    *("sin", "cos", "tan", "asin", "acos", "atan"),
    *("exp", "log", "log1p", "log2", "log10", "tanh"),
)
__all__ = [
    *STANDARD,
    *("atan2", "bits", "clamp", "floor", "fma", "hypot", "inf", "logaddexp", "pi", "popcount"),
    *("pow", "rint", "sincos", "sqrt", "square", "uint64", "wrap_angle"),
]


def _in_float32(name: str, function: Callable[..., Any] | None = None) -> Callable[..., Any]:
    def rounded(*arguments: Any) -> Any:
        with np.errstate(all="ignore"):
            exact = (np.float64(np.float32(argument)) for argument in arguments)
            return np.float32((function or getattr(np, name))(*exact))

    rounded.__name__ = rounded.__qualname__ = name
    return rounded


sin, cos, tan, tanh = map(_in_float32, ("sin", "cos", "tan", "tanh"))
asin, acos, atan, atan2 = map(_in_float32, ("asin", "acos", "atan", "atan2"))
log1p, log2, log10, logaddexp = map(_in_float32, ("log1p", "log2", "log10", "logaddexp"))
floor, rint, sqrt, hypot, pow = map(_in_float32, ("floor", "rint", "sqrt", "hypot", "pow"))
exp = _in_float32("exp", lambda x: np.exp(np.clip(x, -87, 88)))
log = _in_float32("log", lambda x: np.log(x * (abs(x) >= np.finfo(np.float32).tiny)))
fma = _in_float32("fma", lambda a, b, c: a * b + c)
wrap_angle = _in_float32("wrap_angle", lambda angle: angle - 2 * pi * np.rint(angle / (2 * pi)))


def sincos(angle: Any) -> tuple[Any, Any]:
    return sin(angle), cos(angle)


def clamp(x: Any, low: Any, high: Any) -> Any:
    """Ints stay ints, and NaN stays NaN."""
    return np.minimum(np.maximum(x, low), high)


def square(x: Any) -> Any:
    return x * x


def popcount(bits: Any) -> Any:
    """How many of an int's 64 bits are set."""
    if isinstance(bits, np.ndarray):
        return np.bitwise_count(np.asarray(bits).astype(np.uint64)).astype(np.int64)
    return uint64(bits).bit_count()


def bits(words: Any, count: int = 64) -> np.ndarray:
    """The lowest `count` bits of an int, or of each in an array, as flags along a new last axis."""
    words = np.array(uint64(words) if np.ndim(words) == 0 else words).astype(np.uint64)
    return (words[..., None] >> np.arange(count, dtype=np.uint64) & 1).astype(bool)


def _wrapping(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    def apply(a: Any, b: Any) -> Any:
        if all(isinstance(each, int | np.integer | np.bool_) for each in (a, b)):
            return uint64(function(int(uint64(a)), int(uint64(b))))
        return function(*(np.uint64(each) if isinstance(each, uint64) else each for each in (a, b)))

    return apply, lambda b, a: apply(a, b)


def _comparing(function: Callable[[Any, Any], Any]) -> Any:
    return lambda a, b: function(int(a), b)


class uint64(int):
    """An int that wraps at 64 bits and has no sign, as a bitboard wants.

    Unlike `np.uint64` it mixes with any other int, and the result is again a `uint64`.
    """

    __array_priority__ = 100  # so that NumPy's ints leave the operation to this class

    def __new__(cls, value: Any = 0) -> "uint64":
        return super().__new__(cls, int(value) % 2**64)

    __add__, __radd__ = _wrapping(operator.add)
    __sub__, __rsub__ = _wrapping(operator.sub)
    __mul__, __rmul__ = _wrapping(operator.mul)
    __floordiv__, __rfloordiv__ = _wrapping(operator.floordiv)
    __mod__, __rmod__ = _wrapping(operator.mod)
    __and__, __rand__ = _wrapping(operator.and_)
    __or__, __ror__ = _wrapping(operator.or_)
    __xor__, __rxor__ = _wrapping(operator.xor)
    __lshift__ = _wrapping(operator.lshift)[0]
    __rshift__ = _wrapping(operator.rshift)[0]
    __lt__, __le__, __eq__ = map(_comparing, (operator.lt, operator.le, operator.eq))
    __gt__, __ge__, __ne__ = map(_comparing, (operator.gt, operator.ge, operator.ne))
    __hash__ = int.__hash__

    def __neg__(self) -> "uint64":
        return uint64(-int(self))

    def __invert__(self) -> "uint64":
        return uint64(~int(self))
