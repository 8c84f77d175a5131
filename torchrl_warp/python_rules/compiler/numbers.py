"""Arithmetic on numbers that are Python's own if they are known, and otherwise `Number`s.

Floats are float32, and ints wrap at 64 bits. Each int carries the range that it can lie in, which
settles most checks while compiling and lets most arithmetic take 32 bits.
"""

import enum
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from torchrl_warp.core.math import uint64
from torchrl_warp.python_rules.compiler.code import Refusal, Value, current, describe, fail_if

INT32, INT64, UINT64 = (-(2**31), 2**31 - 1), (-(2**63), 2**63 - 1), (0, 2**64 - 1)
COMPARISONS: dict[Any, str] = {
    **{operator.lt: "<", operator.le: "<=", operator.gt: ">", operator.ge: ">="},
    **{operator.eq: "==", operator.ne: "!="},
}
_RING = {operator.add: "+", operator.sub: "-", operator.mul: "*"}
_LOGIC = {operator.and_: "&", operator.or_: "|", operator.xor: "^"}
_SHIFTS = {operator.lshift: "<<", operator.rshift: ">>"}
_DIVISIONS = {operator.floordiv: "quotient", operator.mod: "remainder"}
_EXACT_IN_DOUBLE = -(2**50), 2**50
_MAX_TERMS = 8
_KINDS: tuple[type, ...] = (bool, int, uint64, float)  # where two meet, the result is of the later
_MAX_MULTIPLIED_POWER = 16

Range = tuple[int, int]


def _operators(function: Any) -> tuple[Any, Any]:
    return lambda a, b: binary(function, a, b), lambda b, a: binary(function, a, b)


class Number(Value):
    """`terms` gives an int as a sum of multiples of others, and of 1 under the key None.

    So `(i + 2) - i` is known to be 2, which is the length of `a[i : i + 2]`.
    """

    terms: dict[Any, int] | None = None

    __add__, __radd__ = _operators(operator.add)
    __sub__, __rsub__ = _operators(operator.sub)
    __mul__, __rmul__ = _operators(operator.mul)
    __floordiv__, __rfloordiv__ = _operators(operator.floordiv)
    __and__, __rand__ = _operators(operator.and_)
    __or__, __ror__ = _operators(operator.or_)
    __lt__, __gt__ = _operators(operator.lt)
    __le__, __ge__ = _operators(operator.le)


def kind(value: Any) -> Any:
    """`bool`, `int`, `uint64` or `float` for a number, and None for anything else."""
    if isinstance(value, Value):
        return value.kind
    return next((each for each in (bool, uint64, int, float) if isinstance(value, each)), None)


def is_whole(value: Any) -> bool:
    return kind(value) in (int, uint64)


def require(what: str, *values: Any) -> None:
    for value in values:
        if not kind(value):
            raise Refusal(f"{what} takes numbers, not {describe(value)}")


def common_kind(*values: Any) -> Any:
    """An int that only fits 64 bits without a sign counts as a `uint64`."""
    kinds = (uint64 if kind(v) is int and span(v)[0] > INT64[1] else kind(v) for v in values)
    return max(kinds, key=_KINDS.index)


def rounded(value: Any) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(value))


def span(value: Any) -> Range:
    return (value.low, value.high) if isinstance(value, Value) else (int(value), int(value))


def hull(*spans: Range) -> Range:
    return min(low for low, _ in spans), max(high for _, high in spans)


def within(inner: Range, outer: Range) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def full_span(of: type) -> Range:
    return {int: INT64, uint64: UINT64}.get(of, (0, 1))


def terms(value: Any) -> dict[Any, int]:
    return (value.terms or {value: 1}) if isinstance(value, Number) else {None: int(value)}


def cpp_type(of: type, bounds: Range) -> str:
    if of is int:
        return "int32_t" if within(bounds, INT32) else "int64_t"
    return "uint64_t" if of is uint64 else "float" if of is float else "Flag"  # see cpp.py


def compute(of: type, template: str, *operands: Any, bounds: Any = None, cost: int = 1) -> Any:
    """The result of a C++ expression. `bounds` must hold whatever the operands are."""
    low, high = bounds or full_span(of)
    if low == high:
        return of(low)
    return current().define(Number(of, low, high), template, *operands, cost=cost)


def real(function: str, *operands: Any) -> Any:
    """A C++ function of floats."""
    require(f"{function}()", *operands)
    template = f"{function}({', '.join(f'{{{i}}}' for i in range(len(operands)))})"
    return compute(float, template, *map(to_float, operands), cost=20)


def to_bool(value: Any) -> Any:
    require("a condition", value)
    return value if kind(value) is bool else compare(operator.ne, value, 0)


def to_float(value: Any) -> Any:
    if not isinstance(value, Number):
        return rounded(value)
    if value.kind is float:
        return value
    return compute(float, "{0}" if within(span(value), INT32) else "to_double({0})", value)


def to_int(value: Any) -> Any:
    """What `int()` does. A `uint64` that may need its top bit stays one."""
    if kind(value) is float:
        fits = absolute(value) < 2.0**31
        message = "NaN or a float beyond 32 bits cannot become an int"
        fail_if(negate(fits), OverflowError, message)
        if not isinstance(value, Number):
            return int(value)
        return compute(int, "int32_t({0})", select(fits, value, 0.0), bounds=INT32)
    if not isinstance(value, Number):
        return int(value)
    if value.kind is int or not within(span(value), INT64):
        return value
    return compute(int, "{0}", value, bounds=span(value))


def to_uint64(value: Any) -> Any:
    value = to_int(value) if kind(value) is float else value
    if not isinstance(value, Number):
        return uint64(value)
    bounds = span(value) if value.low >= 0 else UINT64
    return value if value.kind is uint64 else compute(uint64, "{0}", value, bounds=bounds)


def convert(value: Any, to: type) -> Any:
    converted = (to_bool, to_int, to_uint64, to_float)[_KINDS.index(to)](value)
    if to is int and not isinstance(value, Number) and not within(span(converted), INT64):
        raise Refusal(f"{converted} does not fit 64 bits")
    return converted


def cast(value: Any, to: type) -> Any:
    """A conversion that the rules ask for. An int has a sign, so a `uint64` must fit it."""
    if to is int and isinstance(value, Number) and value.kind is uint64:
        outside = is_outside(value, INT64)
        fail_if(outside, OverflowError, "a uint64 with its top bit set cannot become an int")
        return assume(value, INT64, outside)
    return to_int(value) if to is int else convert(value, to)


def assume(value: Any, bounds: Range, outside: Any) -> Any:
    """An int that is within `bounds` unless a check for `outside` has failed."""
    low, high = span(value)
    if within((low, high), bounds) or not isinstance(value, Number):
        return int(value) if not isinstance(value, Number) else to_int(value)
    low, high = max(low, bounds[0]), min(high, bounds[1])
    to = cpp_type(int, (low, high))
    return compute(int, f"pick<{to}>({{0}}, {{1}}, {{2}})", outside, low, value, bounds=(low, high))


def is_outside(value: Any, bounds: Range) -> Any:
    return (value < bounds[0]) | (value > bounds[1])


def select(condition: Any, a: Any, b: Any) -> Any:
    if not isinstance(condition, Number):
        return a if condition else b
    if a is b:
        return a
    to = common_kind(a, b)
    a, b = convert(a, to), convert(b, to)
    if not isinstance(a, Number) and not isinstance(b, Number) and repr(a) == repr(b):
        return a
    if to is bool:
        a, b = True if a is condition else a, False if b is condition else b
        if a is True or b is False:
            return condition | b if a is True else condition & a
        if a is False or b is True:
            return select(negate(condition), b, a)
        return (condition & a) | (negate(condition) & b)
    bounds = full_span(to) if to is float else hull(span(a), span(b))
    template = f"pick<{cpp_type(to, bounds)}>({{0}}, {{1}}, {{2}})"
    return compute(to, template, condition, a, b, bounds=bounds)


def negate(value: Any) -> Any:
    value = to_bool(value)
    return compute(bool, "!{0}", value) if isinstance(value, Number) else not value


def absolute(value: Any) -> Any:
    if not isinstance(value, Number):
        return abs(value)
    if value.kind is float:
        return compute(float, "tw::abs({0})", value)
    return value if value.low >= 0 else maximum(maximum(value, 0 - value), 0)


def _extreme(pick: Callable[..., Any], beats: Any, a: Any, b: Any) -> Any:
    require(f"{pick.__name__}()", a, b)
    to = common_kind(a, b)
    a, b = convert(a, to), convert(b, to)
    wins = compare(beats, b, a)
    if to in (bool, float) or not isinstance(wins, Number):
        return select(wins, b, a)
    bounds = tuple(map(pick, span(a), span(b)))
    template = f"tw::{pick.__name__}<{cpp_type(to, hull(span(a), span(b)))}>({{0}}, {{1}})"
    return compute(to, template, a, b, bounds=bounds)


minimum = functools.partial(_extreme, min, operator.lt)
maximum = functools.partial(_extreme, max, operator.gt)


def clamp(value: Any, low: Any, high: Any) -> Any:
    return minimum(maximum(value, low), high)


def compare(function: Any, a: Any, b: Any) -> Any:
    to = common_kind(a, b)
    if to is float:
        a, b = to_float(a), to_float(b)
    if not isinstance(a, Number) and not isinstance(b, Number):
        return function(a, b)
    if to is not float:
        (a_low, a_high), (b_low, b_high) = span(a), span(b)
        least, most = a_low - b_high, a_high - b_low
        outcomes = {function(gap, 0) for gap in (least, most, min(max(least, 0), most))}
        if len(outcomes) == 1:
            return outcomes.pop()
    if to is uint64 and min(span(a)[0], span(b)[0]) < 0:
        order = operator.sub(to_int(b < 0), to_int(a < 0))
        unsigned = compare(function, to_uint64(a), to_uint64(b))
        return select(equal(order, 0), unsigned, compare(function, order, 0))
    if to is not float and within(hull(span(a), span(b)), (0, 1)):
        return _compare_bits(function, *(_as_flag(each) for each in (a, b)))
    as_type = cpp_type(to, full_span(to) if to is float else hull(span(a), span(b)))
    return compute(bool, f"{as_type}({{0}}) {COMPARISONS[function]} {as_type}({{1}})", a, b)


def _as_flag(bit: Any) -> Any:
    if not isinstance(bit, Number):
        return bool(bit)
    return bit if bit.kind is bool else compute(bool, "from_bit<Flag>(int32_t({0}))", bit)


def _compare_bits(function: Any, a: Any, b: Any) -> Any:
    when_set, when_clear = (select(b, function(x, 1), function(x, 0)) for x in (1, 0))
    return select(a, when_set, when_clear)


def equal(a: Any, b: Any) -> Any:
    return compare(operator.eq, a, b)


def unary(function: Any, value: Any) -> Any:
    name = function.__name__
    require(f"the operation {name!r}", value)
    if kind(value) is bool:
        # NumPy's ~True is False, and Python's is -2.
        raise Refusal(f"{name!r} of a bool is ambiguous: write `not`, or convert it with int()")
    if kind(value) is float and function is operator.invert:
        raise Refusal("'invert' takes ints, not floats")
    if not isinstance(value, Number) or function is operator.pos:
        return value if isinstance(value, Number) else function(value)
    if value.kind is float:
        return compute(float, "-{0}", value)
    return (-1 if function is operator.invert else 0) - value


def binary(function: Any, a: Any, b: Any) -> Any:
    name = function.__name__.strip("_")
    require(f"the operation {name!r}", a, b)
    if function in COMPARISONS:
        return compare(function, a, b)
    a, b = (each.value if isinstance(each, enum.Enum) else each for each in (a, b))
    to = float if function is operator.truediv else common_kind(a, b)
    known = not isinstance(a, Number) and not isinstance(b, Number)
    if to is bool and (function in _LOGIC or function is operator.mul):
        return _logic(operator.and_ if function is operator.mul else function, a, b)
    if to is bool:
        # NumPy's True + True is True, and Python's is 2.
        raise Refusal(f"{name!r} of bools is ambiguous: convert one with int()")
    if function is operator.pow:
        return power(a, b)
    if function is operator.truediv or function in _DIVISIONS:
        fail_if(equal(b, 0), ZeroDivisionError, "division by zero")
    if to is float:
        return _floats(function, to_float(a), to_float(b))
    if function in _SHIFTS:
        outside = b < 0 if known else is_outside(b, (0, 63))
        fail_if(outside, ValueError, "a shift count must be from 0 to 63")
        to, b = common_kind(a, 0), assume(b, (0, 63), outside)
        return function(a, b) if known else _ints(function, to, convert(a, to), b)
    return function(a, b) if known else _ints(function, to, convert(a, to), convert(b, to))


def _logic(function: Any, a: Any, b: Any) -> Any:
    if not isinstance(a, Number):
        a, b = b, a
    if isinstance(b, Number):
        return compute(bool, f"{{0}} {_LOGIC[function]} {{1}}", a, b)
    if function(False, b) == function(True, b):
        return function(False, b)
    return a if function(True, b) else negate(a)


def _floats(function: Any, a: Any, b: Any) -> Any:
    if function in _LOGIC or function in _SHIFTS:
        raise Refusal(f"{function.__name__.strip('_')!r} takes ints, not floats")
    if not isinstance(a, Number) and not isinstance(b, Number):
        return rounded(function(a, b))  # rounding twice is exact for these
    if function in _DIVISIONS:
        return compute(float, f"divide({{0}}, {{1}}).{_DIVISIONS[function]}", a, b, cost=20)
    return compute(float, f"{{0}} {_RING.get(function, '/')} {{1}}", a, b)


def _int_span(function: Any, a: Range, b: Range) -> Range:
    if function is operator.mod:
        return (
            (0, min(a[1], b[1] - 1)) if a[0] >= 0 < b[0] else (min(b[0] + 1, 0), max(b[1] - 1, 0))
        )
    if function in _LOGIC:
        if function is operator.and_ and max(a[0], b[0]) >= 0:
            return 0, min(high for low, high in (a, b) if low >= 0)
        top = 1 << max((~end if end < 0 else end).bit_length() for end in (*a, *b))
        return -top if min(a[0], b[0]) < 0 else 0, top - 1
    if function is operator.floordiv and b[0] <= 0 <= b[1]:
        return -max(map(abs, a)), max(map(abs, a))
    corners = [function(x, y) for x in a for y in b]
    return min(corners), max(corners)


def _sum_of_terms(function: Any, a: Any, b: Any) -> dict[Any, int] | None:
    if function is operator.mul and not isinstance(a, Number):
        a, b = b, a
    if function is operator.mul and not isinstance(b, Number):
        return {atom: count * b for atom, count in terms(a).items()}
    if function not in (operator.add, operator.sub):
        return None
    total = dict(terms(a))
    for atom, count in terms(b).items():
        total[atom] = function(total.get(atom, 0), count)
    return {atom: count for atom, count in total.items() if count}


def _ints(function: Any, to: type, a: Any, b: Any) -> Any:
    parts = _sum_of_terms(function, a, b) if to is int else None
    if parts is not None:
        if parts.keys() <= {None}:
            return parts.get(None, 0)
        if same := [each for each in (a, b) if terms(each) == parts]:
            return same[0]
    bounds = _int_span(function, span(a), span(b))
    wraps = not within(bounds, full_span(to))
    bounds = full_span(to) if wraps else bounds
    as_type = cpp_type(to, hull(bounds, span(a), span(b)))
    if function in _DIVISIONS:
        return _divided(function, a, b, bounds, as_type)
    if function in _SHIFTS:
        as_type = "int64_t" if as_type == "int32_t" and span(b)[1] > 31 else as_type
        if as_type != "int32_t" and not isinstance(a, Number):
            a = compute(to, "as_variable<Flag>(row, {0})", a, bounds=hull(span(a), (0, 1)))
    as_type = "uint64_t" if wraps else as_type  # C++ defines overflow only without a sign
    symbol = (_RING | _LOGIC | _SHIFTS)[function]
    result = compute(to, f"{as_type}({{0}}) {symbol} {as_type}({{1}})", a, b, bounds=bounds)
    if isinstance(result, Number) and parts and len(parts) <= _MAX_TERMS:
        result.terms = parts
    return result


def _divided(function: Any, a: Any, b: Any, bounds: Range, as_type: str) -> Any:
    is_modulo, known = function is operator.mod, not isinstance(b, Number)
    if is_modulo and within(span(a), (0, span(b)[0] - 1)):
        return a
    if known and b > 0 and b.bit_count() == 1:
        return a & (b - 1) if is_modulo else binary(operator.rshift, a, b.bit_length() - 1)
    if known and as_type == "int32_t" and span(a)[0] >= 0 < b:
        template = "{0} % {1}" if is_modulo else "{0} / {1}"
    elif (known and as_type == "int32_t") or not within(hull(span(a), span(b)), _EXACT_IN_DOUBLE):
        template = f"divide<{as_type}>({{0}}, {{1}}).{_DIVISIONS[function]}"
    else:
        template = f"divide_small<Flag, {as_type}>({{0}}, {{1}}).{_DIVISIONS[function]}"
    return compute(common_kind(a, b), template, a, b, bounds=bounds, cost=8)


def power(base: Any, exponent: Any) -> Any:
    to = common_kind(base, exponent, 0)
    known = not isinstance(base, Number) and not isinstance(exponent, Number)
    if to is float:
        zero = equal(base, 0) & (exponent < 0)
        fail_if(zero, ZeroDivisionError, "zero cannot be raised to a negative power")
    elif known and exponent < 0:
        return power(to_float(base), exponent)
    else:
        fail_if(exponent < 0, ValueError, "an int to a negative power: make the base a float")
        if known:
            return base**exponent
    base = convert(base, to)
    if type(exponent) is int and 0 < exponent <= _MAX_MULTIPLIED_POWER:
        multiply = functools.partial(binary, operator.mul)
        return functools.reduce(multiply, [base] * exponent)
    if type(base) is int and base == 2:
        return binary(operator.lshift, 1, exponent)
    if to is not float:
        return compute(to, "whole_power({0}, {1})", base, to_int(exponent), cost=20)
    if known and base > 0:
        with np.errstate(over="ignore"):
            return rounded(np.power(base, to_float(exponent)))
    if type(exponent) is float and exponent == 0.5:
        return real("tw::sqrt", base)
    return real("tw::pow", base, exponent)
