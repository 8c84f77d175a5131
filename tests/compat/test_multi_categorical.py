import pickle

import pytest
import torch
from torchrl import data

from torchrl_warp.compat.multi_categorical import MultiCategorical

CHANGES = {
    "none": lambda spec: spec,
    "clone": lambda spec: spec.clone(),
    "row": lambda spec: spec[0],
    "agent": lambda spec: spec[0, 1],
    "expand": lambda spec: spec.expand(2, *spec.shape),
    "unsqueeze": lambda spec: spec.unsqueeze(0),
    "dtype": lambda spec: spec.to(torch.int32),
    "pickle": lambda spec: pickle.loads(pickle.dumps(spec)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_it_is_torchrls_spec(change):
    kinds = MultiCategorical, data.MultiCategorical
    ours, stock = (CHANGES[change](kind([3, 5], shape=(4, 3, 2))) for kind in kinds)
    assert ours == stock
    assert stock == ours
    assert ours.space == stock.space
    assert ours != MultiCategorical([3, 6], shape=ours.shape, dtype=ours.dtype)
    for shape in (None, (7,)):
        assert ours.rand(shape).shape == stock.rand(shape).shape
        assert stock.is_in(ours.rand(shape))


def test_draws_are_uniform():
    torch.manual_seed(0)
    draws = MultiCategorical([3, 5], shape=(100, 300, 2)).rand().flatten(0, 1)
    for column, size in zip(draws.T, (3, 5), strict=True):
        shares = column.bincount() / len(column)
        torch.testing.assert_close(shares, torch.full([size], 1 / size), atol=0.012, rtol=0)


def test_agents_share_one_object():
    space = MultiCategorical([3, 5], shape=(1000, 1000, 2)).clone().space
    assert space.boxes[0].boxes[0] is space.boxes[0].boxes[-1]


def test_agents_may_still_differ():
    spec = MultiCategorical([[1, 1], [1, 50]])
    assert spec.space == data.MultiCategorical([[1, 1], [1, 50]]).space
    assert (spec.rand((20,)).flatten(1).amax(0) > 0).tolist() == [False, False, False, True]
