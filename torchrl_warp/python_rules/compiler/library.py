"""What compiled rules run in place of Python's and NumPy's own functions. It is compiled too."""

from typing import Any

from torchrl_warp.core import math
from torchrl_warp.core.threefry import MASK, threefry


def stream_words(stream: Any) -> Any:
    """A stream's key, clock and count of draws. The compiler supplies it."""
    raise NotImplementedError


class Stream:
    """The same draws as `tw::Random` in csrc/engine/random.h."""

    def bits(self) -> int:
        words = stream_words(self)
        draws = words[3]
        words[3] = (draws + 1) & 0x7FFFFFFF
        low, high = threefry((words[0] & MASK, words[1] & MASK), (words[2], draws >> 1))
        return high if draws & 1 else low

    def uniform(self, low: float = 0.0, high: float = 1.0) -> float:
        return low + (float(high) - low) * ((self.bits() >> 8) * 2.0**-24)

    def integer(self, count: int) -> int:
        if not 0 < count <= 0x7FFFFFFF:
            raise ValueError("integer() needs a count from 1 to 2**31 - 1")
        return self.bits() * count >> 32

    def normal(self) -> float:
        radius = math.sqrt(-2 * math.log(1 - self.uniform()))
        return radius * math.cos(2 * math.pi * self.uniform())


def minimum(a: Any, b: Any) -> Any:
    return b if b < a else a


def maximum(a: Any, b: Any) -> Any:
    return b if a < b else a


def least(values: Any) -> Any:
    result = values[0]
    for value in values:
        result = min(result, value)
    return result


def greatest(values: Any) -> Any:
    result = values[0]
    for value in values:
        result = max(result, value)
    return result


def total(values: Any) -> Any:
    result = 0
    for value in values:
        result += value
    return result


def any_of(values: Any) -> bool:
    result = False
    for value in values:
        result |= bool(value)
    return result


def all_of(values: Any) -> bool:
    result = True
    for value in values:
        result &= bool(value)
    return result


def contains(values: Any, wanted: Any) -> bool:
    result = False
    for value in values:
        result |= value == wanted
    return result


def quotient_and_remainder(a: Any, b: Any) -> Any:
    return a // b, a % b


def whole_power(base: Any, exponent: int) -> Any:
    if exponent < 0:
        raise ValueError("an int to a negative power: make the base a float")
    result = 1
    while exponent:
        result *= base if exponent & 1 else 1
        base, exponent = base * base, exponent >> 1
    return result


def signed_power(base: float, exponent: int) -> float:
    size = whole_power(base, abs(exponent))
    return 1 / size if exponent < 0 else size


def floor(x: float) -> int:
    return int(math.floor(x))


def ceil(x: float) -> int:
    return -floor(-x)


def ceil_as_float(x: float) -> float:
    return -math.floor(-x)


def rounded(x: float) -> int:
    return int(math.rint(x))


def sign(x: Any) -> Any:
    return 1 if x > 0 else -1 if x < 0 else x


def is_nan(x: float) -> bool:
    return x != x


def is_finite(x: float) -> bool:
    return abs(x) < math.inf


def radians(x: float) -> float:
    return x * (math.pi / 180)


def degrees(x: float) -> float:
    return x * (180 / math.pi)
