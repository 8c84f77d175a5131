"""Compares `[rows, steps]` TensorDicts, and finds where they first differ."""

from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase, assert_allclose_td

from torchrl_warp.core.declaration import Key

Leaves = dict[Key, torch.Tensor]


@dataclass(frozen=True)
class Tolerance:
    """Floats agree if `|actual - expected| <= atol + rtol * |expected|`."""

    rtol: float
    atol: float


@dataclass(frozen=True)
class Difference:
    """The first element that differs. `index` follows the row and the step."""

    key: Key
    row: int
    step: int
    index: tuple[int, ...]
    actual: Any
    expected: Any
    other_keys: tuple[Key, ...]


def as_key(key: str | Key) -> Key:
    return key if isinstance(key, tuple) else (key,)


def leaves(tensordict: TensorDictBase) -> Leaves:
    return {as_key(key): value for key, value in tensordict.items(True, True)}


def _forms(tensordict: TensorDictBase) -> dict[Key, str]:
    def form(value: Any) -> str:
        if isinstance(value, torch.Tensor):
            return f"{value.dtype} of shape {list(value.shape)}"
        return f"of batch size {list(value.batch_size)}"

    entries = [((), tensordict), *tensordict.items(True)]
    return {as_key(key): form(value) for key, value in entries}


def form_difference(actual: TensorDictBase, expected: TensorDictBase) -> tuple[Key, str] | None:
    """The first key that is missing, or whose batch size, shape or dtype is wrong."""
    got, wanted = _forms(actual), _forms(expected)
    for key in {**wanted, **got}:
        if got.get(key) != wanted.get(key):
            return key, f"is {got.get(key, 'missing')}, but should be {wanted.get(key, 'absent')}"
    return None


def first_difference(
    actual: TensorDictBase, expected: TensorDictBase, tolerance: Tolerance | None
) -> Difference | None:
    """The earliest step that differs, then the lowest row, then the first key of `expected`.

    Integers and flags must be equal, and with no tolerance so must every bit of a float. A NaN
    never agrees with anything.
    """
    got, wanted = leaves(actual), leaves(expected)
    try:
        _assert_agreement(got, wanted, tolerance)
    except AssertionError:
        return _locate(got, wanted, tolerance)
    return None


def _assert_agreement(got: Leaves, wanted: Leaves, tolerance: Tolerance | None) -> None:
    floats = [key for key, value in wanted.items() if value.is_floating_point()]
    exact = [key for key in wanted if tolerance is None or key not in floats]
    close = tolerance or Tolerance(0, 0)
    assert_allclose_td(
        *(TensorDict({key: side[key] for key in floats}) for side in (got, wanted)),
        rtol=close.rtol,
        atol=close.atol,
        equal_nan=False,
    )
    assert_allclose_td(
        *(TensorDict({key: _bits(side[key]) for key in exact}) for side in (got, wanted)),
        rtol=0,
        atol=0,
    )


def _bits(values: torch.Tensor) -> torch.Tensor:
    return values.view(torch.int32) if values.dtype is torch.float32 else values


def _wrong(actual: torch.Tensor, expected: torch.Tensor, close: Tolerance | None) -> torch.Tensor:
    if close is not None and expected.is_floating_point():
        return ~torch.isclose(actual, expected, close.rtol, close.atol)
    return (_bits(actual) != _bits(expected)) | actual.isnan()


def _locate(got: Leaves, wanted: Leaves, tolerance: Tolerance | None) -> Difference:
    wrong = {key: _wrong(got[key], wanted[key], tolerance) for key in wanted}
    frames = torch.stack([each.reshape(*each.shape[:2], -1).any(-1) for each in wrong.values()])
    step, row = frames.any(0).T.nonzero()[0].tolist()
    key, *others = (key for key, each in wrong.items() if each[row, step].any())
    index = tuple(wrong[key][row, step].nonzero()[0].tolist())
    actual, expected = (side[key][row, step][index].item() for side in (got, wanted))
    return Difference(key, row, step, index, actual, expected, tuple(others))


def largest_error(actual: TensorDictBase, expected: TensorDictBase) -> float:
    """The largest absolute difference between floats. Equal infinities differ by nothing."""
    got = leaves(actual)
    floats = {key: value for key, value in leaves(expected).items() if value.is_floating_point()}
    return max(float((got[key] - value).nan_to_num(0).abs().max()) for key, value in floats.items())
