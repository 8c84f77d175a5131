"""The kernels' block cipher (csrc/engine/random.h), for seeding rows and for references."""

from typing import Any

MASK = 0xFFFFFFFF
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)


def threefry(key: Any, counter: Any, rounds: int = 13) -> tuple[Any, Any]:
    """Threefry-2x32 of two pairs of 32-bit words, held in Python ints or int64 arrays."""
    keys = (key[0], key[1], key[0] ^ key[1] ^ 0x1BD11BDA)
    a, b = (counter[0] + keys[0]) & MASK, (counter[1] + keys[1]) & MASK
    for index in range(rounds):
        rotation = _ROTATIONS[index % 8]
        a = (a + b) & MASK
        b = (((b << rotation) & MASK) | (b >> (32 - rotation))) ^ a
        if index % 4 == 3:
            injection = index // 4 + 1
            a = (a + keys[injection % 3]) & MASK
            b = (b + keys[(injection + 1) % 3] + injection) & MASK
    return a, b
