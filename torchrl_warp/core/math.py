"""Maths for Python rules: on float32 scalars, with the same bits on every device.

The functions that csrc/engine/math.h also has use its algorithms, and compile to the same bits.
In compiled rules, Python's and NumPy's functions of the `STANDARD` names stand for these.
"""

from math import inf, nan, pi
from typing import Any

import numpy as np

STANDARD = (
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "hypot"),
    *("exp", "log", "log2", "log10", "tanh"),
)
__all__ = [
    *STANDARD,
    *("clamp", "floor", "fma", "inf", "pi", "pow", "rint", "sincos", "sqrt", "square"),
    "wrap_angle",
]

_SHIFT = 12582912.0  # 1.5 * 2^23: a sum with it has no fraction bits left


# Each of these six compiles to one instruction.


def fma(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, rounded once."""
    return np.float32(float(np.float32(a)) * float(np.float32(b)) + float(np.float32(c)))


def sqrt(x: Any) -> Any:
    return np.sqrt(np.float32(x))


def floor(x: Any) -> Any:
    """As a float."""
    return np.floor(np.float32(x))


def rint(x: Any) -> Any:
    """The nearest whole number, or the even one of two, as a float."""
    return np.rint(np.float32(x))


def to_bits(x: Any) -> int:
    return int(np.float32(x).view(np.uint32))


def from_bits(bits: int) -> Any:
    return np.uint32(bits & 0xFFFFFFFF).view(np.float32)


def clamp(x: Any, low: Any, high: Any) -> Any:
    """Ints stay ints, and NaN stays NaN."""
    return min(max(x, low), high)


def square(x: Any) -> Any:
    return x * x


def _polynomial(x: Any, coefficients: tuple[float, ...]) -> Any:
    """`coefficients` start with the constant term."""
    result = coefficients[-1]
    for index in range(len(coefficients) - 2, -1, -1):
        result = fma(result, x, coefficients[index])
    return result


def _minus_quarter_turns(angle: Any, quarters: Any) -> Any:
    return fma(quarters, 4.37113883e-8, fma(quarters, -1.57079637, angle))


def wrap_angle(angle: Any) -> Any:
    """The same direction, between -pi and pi."""
    return _minus_quarter_turns(angle, 4 * (fma(angle, 0.159154937, _SHIFT) - _SHIFT))


def sincos(angle: Any) -> tuple[Any, Any]:
    """Within 2e-7 for angles up to 1e5 in size."""
    shifted = fma(angle, 0.636619747, _SHIFT)
    x, quadrant = _minus_quarter_turns(angle, shifted - _SHIFT), to_bits(shifted)
    s = fma(x * (x * x), _polynomial(x * x, (-0.166666538, 0.0083321128, -0.000195087414)), x)
    c = _polynomial(x * x, (1.0, -0.5, 0.0416666456, -0.00138872513, 2.44256807e-5))
    if quadrant & 1:
        s, c = c, s
    return -s if quadrant & 2 else s, -c if (quadrant + 1) & 2 else c


def sin(angle: Any) -> Any:
    return sincos(angle)[0]


def cos(angle: Any) -> Any:
    return sincos(angle)[1]


def tan(angle: Any) -> Any:
    s, c = sincos(angle)
    return s / c


_ATAN = (
    *(1.0, -0.333331674, 0.199941367, -0.142142057, 0.106789231),
    *(-0.0758053735, 0.0435530022, -0.0165808201, 0.00297449157),
)


def atan2(y: Any, x: Any) -> Any:
    """Within 4e-7, unless both are infinite."""
    up, right = abs(np.float32(y)), abs(np.float32(x))
    small, large = (right, up) if up > right else (up, right)
    ratio = small if large == 0 else small / large
    angle = ratio * _polynomial(ratio * ratio, _ATAN)
    angle = pi / 2 - angle if up > right else angle
    angle = pi - angle if to_bits(np.float32(x)) >> 31 else angle
    return np.copysign(angle, np.float32(y))


def atan(x: Any) -> Any:
    return atan2(x, 1.0)


def asin(x: Any) -> Any:
    return atan2(x, sqrt((1 - x) * (1 + x)))


def acos(x: Any) -> Any:
    return atan2(sqrt((1 - x) * (1 + x)), x)


def hypot(x: Any, y: Any) -> Any:
    """For sizes from 1e-19 to 1e19, whose squares fit float32."""
    return sqrt(fma(x, x, square(np.float32(y))))


def exp(x: Any) -> Any:
    """Within a relative 3e-7. Saturates outside [-87, 88]."""
    x = clamp(np.float32(x), -87.0, 88.0)
    shifted = fma(x, 1.44269502, _SHIFT)
    fraction = fma(x, 1.92596303e-8, fma(x, 1.44269502, -(shifted - _SHIFT)))
    series = (1.0, 0.693147004, 0.240222424, 0.0555073358, 0.00967151299, 0.00132647273)
    return _polynomial(fraction, series) * from_bits((to_bits(shifted) + 127) << 23)


def tanh(x: Any) -> Any:
    """Within an absolute 3e-7."""
    x = np.float32(x)
    if abs(x) > 7.9:
        return np.copysign(np.float32(1), x)
    odd = _polynomial(x * x, (1.0, 0.134528592, 0.00358164357, 2.20669463e-5, 1.54896416e-8))
    even = _polynomial(x * x, (1.0, 0.467861891, 0.0262023397, 0.000342798478, 8.6237219e-7))
    return x * odd / even


def log(x: Any) -> Any:
    """Within a relative 3e-7 for positive normal numbers. Smaller ones count as 0."""
    x, root_half = np.float32(x), 0x3F3504F3
    shifted = to_bits(x) - root_half
    mantissa = from_bits((shifted & 0x7FFFFF) + root_half)
    s = (mantissa - 1) / (mantissa + 1)
    series = s * _polynomial(s * s, (2.0, 0.666667759, 0.399775267, 0.298721522))
    if x < 1.17549435e-38:
        return np.float32(nan if x < 0 else -inf)
    return fma(shifted >> 23, 0.693147182, series) if x < inf else x


def log2(x: Any) -> Any:
    return log(x) * 1.44269504


def log10(x: Any) -> Any:
    return log(x) * 0.434294482


def pow(x: Any, y: Any) -> Any:
    """`exp(y * log(x))`: its relative error is within 3e-7 * (1 + |y log x|)."""
    x, y = np.float32(x), np.float32(y)
    if y == 0.5:
        return sqrt(x)
    if y == 0 or x == 0:
        return np.float32(1 if y == 0 else 0 if y > 0 else inf)
    size = exp(y * log(abs(x)))
    if x > 0 or y / 2 == floor(y / 2):
        return size
    return -size if y == floor(y) else np.float32(nan)
