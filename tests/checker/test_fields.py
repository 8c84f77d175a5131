"""The checker on narrow and 64-bit fields, scratch and info."""

import dataclasses

import numpy as np
import pytest
from cuda_emulation.probes import Mosaic

import torchrl_warp as tw

SHORT = {"short": {"episode_length": 6}}


def test_every_other_check_takes_fields_of_every_width():
    configs = {**SHORT, "pool": {"episode_length": 3, "reset_pool_size": 4}}
    assert "routes" in tw.check_consistency(Mosaic, configs, 3).compared


@pytest.mark.parametrize(
    ("name", "field", "holds"),
    [
        ("stones", tw.Field((), np.uint64, high=2**63), False),
        ("stones", tw.Field((), np.uint64, low=1), True),
        ("paint", tw.Field(5, np.uint8, -1, 256), True),
    ],
)
def test_bounds_are_compared_exactly(name, field, holds):
    class Bounded(Mosaic):
        def declare(self):
            declaration = super().declare()
            return dataclasses.replace(declaration, state={**declaration.state, name: field})

    if holds:
        assert tw.check_consistency(Bounded, SHORT, 3).compared
    else:
        with pytest.raises(tw.ConsistencyError, match="declared bounds") as caught:
            tw.check_consistency(Bounded, SHORT, 3)
        assert caught.value.actual > 2**63
