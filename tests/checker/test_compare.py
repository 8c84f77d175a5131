"""The blind spots of `assert_allclose_td` are closed."""

import pytest
import torch
from tensordict import TensorDict

from torchrl_warp.checker.compare import Tolerance, first_difference, form_difference

LOOSE = Tolerance(0.5, 2)


def frames(*values):
    return TensorDict({"x": torch.tensor([values])}, [1, len(values)])


@pytest.mark.parametrize(
    ("actual", "expected", "tolerance"),
    [
        (torch.nan, torch.nan, LOOSE),
        (torch.nan, torch.nan, None),
        (1001, 1000, LOOSE),
        (True, False, LOOSE),
        (-0.0, 0.0, None),
        (torch.inf, 3e38, LOOSE),
    ],
)
def test_values_that_differ(actual, expected, tolerance):
    fine = type(expected)(1)
    assert first_difference(frames(fine, actual), frames(fine, expected), tolerance).step == 1


def test_the_earliest_step_comes_before_the_lowest_row():
    expected = TensorDict({"a": torch.zeros(3, 3), "b": torch.zeros(3, 3, 2, 4)}, [3, 3])
    actual = expected.clone()
    actual["a"][0, 2] = actual["b"][2, 1, 1, 3] = 5
    found = first_difference(actual, expected, LOOSE)
    assert (found.key, found.row, found.step, found.index) == (("b",), 2, 1, (1, 3))


def test_keys_dtypes_shapes_and_batch_sizes():
    def make(value, batch=(1, 2)):
        return TensorDict({"group": TensorDict({"x": value}, batch)}, [1])

    x = torch.zeros(1, 2)
    assert form_difference(make(x), make(x)) is None
    assert form_difference(make(x, [1]), make(x))[0] == ("group",)
    assert form_difference(make(x.double()), make(x))[0] == ("group", "x")
    assert form_difference(make(x[..., None]), make(x))[0] == ("group", "x")
    assert "missing" in form_difference(make(x), make(x).set("y", x))[1]
    assert "absent" in form_difference(make(x).set("y", x), make(x))[1]
