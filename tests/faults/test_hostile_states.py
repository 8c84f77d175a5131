"""States and pools from outside are refused, or else cannot lead a kernel out of bounds."""

import random

import pytest
import torch
from contract.support import NONSTOP, assert_same
from cuda_emulation import assert_matches_cpu
from matrix import representatives, sampled

import torchrl_warp as tw

HUGE, TINY = torch.finfo().max, 1e-45
HOSTILE = [0, 1, -1, 2, 0.5, 10, 11, TINY, 1e9, -1e9, 2**31 - 1, -(2**31), 2**32, 2.0**63, HUGE]
HOSTILE += [-HUGE, 1e300, float("inf"), float("-inf"), float("nan")]


def extreme_states(env, count, generator):
    """Every element is at an end of what its field allows, or as near zero as it can be."""
    states = {}
    for name, field in env.engine.layout.declaration.state.items():
        ends = {float: (-HUGE, HUGE), bool: (0, 1)}.get(field.dtype)
        ends = ends or (torch.iinfo(field.row_dtype).min, torch.iinfo(field.row_dtype).max)
        low = ends[0] if field.low is None else field.low
        high = ends[1] if field.high is None else field.high
        values = torch.tensor([low, high, 0, TINY], dtype=torch.float64).clamp(low, high)
        picks = torch.randint(len(values), (count, *field.shape), generator=generator)
        states[name] = values[picks].to(field.torch_dtype)
    return states


def assert_steps_in_place(env, start):
    """Row 0 of `env` was left alone, so its neighbours' states must not have reached it."""
    alone = type(env)(1, device=env.device, seed=0)
    alone.set_state(env.get_state()[:1])
    options = {"auto_reset": False, **NONSTOP}
    batch = env.rollout(3, tensordict=start, **options)
    assert_same(batch[:1], alone.rollout(3, tensordict=start[:1], **options))


@pytest.mark.parametrize("name", sampled())
def test_corrupted_state_is_refused_whole_or_steps_safely(name, device):
    env, draw = tw.make(name, 3, device=device, seed=0), random.Random(0)
    good, refused = env.get_state(), 0
    for _ in range(60):
        env.set_state(good)
        key = draw.choice(list(good.keys(True, True)))
        values = good[key].double()
        values[1:].view(-1)[draw.randrange(values[1:].numel())] = draw.choice(HOSTILE)
        try:
            start = env.set_state(good.clone().set(key, values))
        except ValueError:
            refused += 1
            assert_same(env.get_state(), good)
        else:
            assert values.isfinite().all()
            assert_steps_in_place(env, start)
    assert 0 < refused < 60


@pytest.mark.parametrize("name", sampled())
def test_misshapen_or_out_of_range_pool_is_refused(name):
    env = tw.make(name, 3)
    good = env.get_state().exclude("episode").to_dict()
    for key, field in env.engine.layout.declaration.state.items():
        value = good[key].double()
        bad = [value[:0], value.unsqueeze(-1), value * float("nan"), value + 1e300]
        bad += [] if field.low is None else [torch.full_like(value, field.low - 1 - abs(field.low))]
        bad += (
            [] if field.high is None else [torch.full_like(value, field.high + 1 + abs(field.high))]
        )
        for each in bad:
            with pytest.raises(ValueError, match="reset_pool"):
                tw.make(name, reset_pool=good | {key: each})


@pytest.mark.parametrize("name", representatives())
def test_extreme_pool_stays_in_bounds_under_the_sanitizers(name):
    pool = extreme_states(tw.make(name), 64, torch.Generator().manual_seed(0))
    assert_matches_cpu(tw.make(name, device="cpu", reset_pool=pool), sanitizers=["address"])
