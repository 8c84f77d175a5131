"""Arithmetic: floats are float32 and ints are 64 bits wide, and only exact instructions are used.

What LLVM leaves undefined, and devices would settle differently, fails instead.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import types

from torchrl_warp.core import math
from torchrl_warp.python_rules.compiler import library
from torchrl_warp.python_rules.compiler.values import (
    BOOL,
    FLOAT,
    INT,
    LONG,
    REAL,
    WORD,
    Array,
    Call,
    Known,
    Plan,
    Refusal,
    common_type,
    constant,
    describe,
    kind,
    native,
)

COMPARISONS = (operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt)
_LOGIC = (operator.and_, operator.or_, operator.xor, operator.invert)
_SHIFTS = (operator.lshift, operator.rshift)
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
_MAX_UNROLLED_POWER = 16


def require_numbers(what: str, *operands: types.Type) -> None:
    for operand in operands:
        if not kind(operand):
            whole = isinstance(operand, Array | types.BaseTuple)
            hint = ": compiled rules work on one element at a time" if whole else ""
            raise Refusal(f"{what} takes numbers, not {describe(operand)}{hint}")


def converted(plan: Plan, operands: tuple[types.Type, ...], to: types.Type) -> Plan:
    """`plan`, once its operands are cast."""

    def emit(code: Any, *values: Any) -> Any:
        pairs = zip(values, operands, strict=True)
        return plan.emit(code, *(code.cast(value, operand, to) for value, operand in pairs))

    return Plan(plan.type, emit)


def operate(function: Any, *operands: types.Type) -> Plan | Call:
    """One of the `operator` module's functions, or `abs`."""
    name = function.__name__.strip("_")
    if all(isinstance(each, Known) and isinstance(each.value, str) for each in operands):
        return constant(function(*(each.value for each in operands)))
    if function in (operator.eq, operator.ne) and isinstance(operands[0], types.BaseTuple):
        return native(function, *operands)
    require_numbers(f"the operation {name!r}", *operands)
    if all(isinstance(each, types.IntegerLiteral) for each in operands):
        try:
            return constant(function(*(each.literal_value for each in operands)))
        except (ArithmeticError, ValueError) as error:
            raise Refusal(str(error)) from None
    common = FLOAT if function is operator.truediv else common_type(*operands)
    if common == BOOL and function not in (*COMPARISONS, *_LOGIC):
        # NumPy's True + True is True, and Python's is 2.
        raise Refusal(f"{name!r} of bools is ambiguous: convert one with int()")
    if common == FLOAT and function in (*_LOGIC, *_SHIFTS):
        raise Refusal(f"{name!r} takes ints, not floats")
    if function is operator.pow:
        return _power(*operands)
    if common == FLOAT and function in _DIVISIONS:
        return converted(Plan(FLOAT, _divide(function)), operands, FLOAT)
    plan = native(function, *[common] * len(operands))
    return converted(_checked_shift(plan) if function in _SHIFTS else plan, operands, common)


def _checked_shift(plan: Plan) -> Plan:
    def emit(code: Any, value: Any, count: Any) -> Any:
        outside = code.builder.icmp_unsigned(">", count, LONG(63))
        code.fail_if(outside, ValueError, "a shift count must be from 0 to 63")
        return plan.emit(code, value, count)

    return Plan(plan.type, emit)


def _intrinsic(code: Any, name: str, *values: Any) -> Any:
    real = values[0].type
    signature = ir.FunctionType(real, [real] * len(values))
    function = code.module.declare_intrinsic(f"llvm.{name}", [real], signature)
    return code.builder.call(function, values)


def _divide(function: Any) -> Callable[..., Any]:
    def emit(code: Any, a: Any, b: Any) -> Any:
        builder = code.builder
        if not code.in_library:
            zero = builder.fcmp_ordered("==", b, REAL(0))
            code.fail_if(zero, ZeroDivisionError, "division by zero")
        if function is operator.truediv:
            return builder.fdiv(a, b)
        # GPUs have no exact remainder. In float64 this one is, for quotients up to 2^28.
        a, b = (builder.fpext(value, ir.DoubleType()) for value in (a, b))
        result = _intrinsic(code, "floor", builder.fdiv(a, b))
        if function is operator.mod:
            result = builder.fsub(a, builder.fmul(result, b))
        return builder.fptrunc(result, REAL)

    return emit


def _power(base: types.Type, exponent: types.Type) -> Plan | Call:
    if kind(exponent) is float:
        return Call(math.pow)
    count = getattr(exponent, "literal_value", -1)
    if not 0 < count <= _MAX_UNROLLED_POWER:
        return Call(library.signed_power if kind(base) is float else library.whole_power)
    common = common_type(base, exponent)
    multiply = native(operator.mul, common, common).emit

    def emit(code: Any, value: Any, _: Any) -> Any:
        result = value = code.cast(value, base, common)
        for _ in range(count - 1):
            result = multiply(code, result, value)
        return result

    return Plan(common, emit)


def exact(name: str, count: int = 1) -> Callable[..., Plan]:
    """An LLVM intrinsic of `count` floats that IEEE 754 defines to the last bit."""

    def resolve(*operands: types.Type) -> Plan:
        if len(operands) != count:
            raise Refusal(f"{name} takes {count} number(s), got {len(operands)}")
        require_numbers(name, *operands)
        plan = Plan(FLOAT, lambda code, *values: _intrinsic(code, name, *values))
        return converted(plan, operands, FLOAT)

    return resolve


def to_float(value: types.Type) -> Plan:
    if isinstance(value, Known) and isinstance(value.value, str):
        return constant(float(value.value))
    require_numbers("float()", value)
    return Plan(FLOAT, lambda code, given: code.cast(given, value, FLOAT))


def to_bool(value: types.Type) -> Plan:
    require_numbers("a condition", value)
    return Plan(BOOL, lambda code, given: code.cast(given, value, BOOL))


def to_int(value: types.Type) -> Plan:
    require_numbers("int()", value)

    def emit(code: Any, given: Any) -> Any:
        builder = code.builder
        if kind(value) is not float:
            return code.cast(given, value, INT)
        outside = builder.fcmp_unordered(">=", _intrinsic(code, "fabs", given), REAL(2.0**31))
        code.fail_if(outside, OverflowError, "NaN or a float beyond 32 bits cannot become an int")
        return builder.sext(builder.fptosi(given, WORD), LONG)

    return Plan(INT, emit)


def to_bits(value: types.Type) -> Plan:
    return Plan(INT, lambda code, x: code.builder.zext(code.builder.bitcast(x, WORD), LONG))


def from_bits(value: types.Type) -> Plan:
    return Plan(FLOAT, lambda code, x: code.builder.bitcast(code.builder.trunc(x, WORD), REAL))
