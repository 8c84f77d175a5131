"""The accuracy that csrc/engine/math.h states, and the draws of csrc/engine/random.h."""

import math

import numpy as np
import pytest
import torch
from tensordict import TensorDict

import torchrl_warp as tw
from torchrl_warp.core.reference import Random
from torchrl_warp.core.threefry import MASK, threefry

SAMPLES = 400_000
REAL = ["sin", "cos", "wrapped", "exp", "tanh", "log", "clamped_log", "unit", "uniform", "normal"]
WHOLE = "bits", "integer", "other_stream"


class Probe(tw.Env):
    header = "math_probe.h"

    def declare(self):
        return tw.Declaration(
            state={"x": tw.Field(), "block": tw.Field(4, int)},
            observation={name: tw.Field() for name in REAL}
            | {name: tw.Field((), int) for name in WHOLE}
            | {"cipher": tw.Field(2, int)},
            action=tw.Continuous(-1, 1, clip=False),
        )


def evaluate(device, *inputs):
    """The inputs as float32 holds them, and every function of them, in float64."""
    x = torch.cat([torch.as_tensor(part).float().flatten() for part in inputs])
    after = Probe(len(x), device=device).step(TensorDict(action=x[:, None], batch_size=len(x)))
    return x.double(), after["next"].select(*REAL).cpu().double()


def between(low, high):
    generator = torch.Generator().manual_seed(0)
    return torch.empty(SAMPLES, dtype=torch.float64).uniform_(low, high, generator=generator)


@pytest.mark.parametrize("size", [1e-3, 4, 100, 1e5])
def test_sin_cos_and_wrap_angle(device, size):
    eighths = (between(-size, size) / (math.pi / 4)).round() * (math.pi / 4)
    x, got = evaluate(device, between(-size, size), eighths, [0, size, -size])
    assert (got["sin"] - x.sin()).abs().max() <= 2e-7
    assert (got["cos"] - x.cos()).abs().max() <= 2e-7
    assert ((got["wrapped"] - x) / 2).sin().abs().max() * 2 <= 5e-7
    # The count of turns comes from a float32 product, which may round to the wrong side.
    assert got["wrapped"].abs().max() <= math.pi + 1e-6 + 1e-7 * size


def test_exp(device):
    x, got = evaluate(device, between(-87, 88), between(-1, 1), [-87, 0, 88])
    assert (got["exp"] / x.exp() - 1).abs().max() <= 3e-7
    values = evaluate(device, [-87, -88, -1e30, -math.inf, 88, 89, 1e30, math.inf])[1]["exp"]
    assert (values.view(2, 4) == values.view(2, 4)[:, :1]).all()


def test_tanh(device):
    x, got = evaluate(device, between(-12, 12), between(-1, 1), [0, 1e30, math.inf, -math.inf])
    assert (got["tanh"] - x.tanh()).abs().max() <= 3e-7
    assert got["tanh"].abs().max() == 1


def test_log(device):
    limits = torch.finfo(torch.float32)
    near_one = 1 + torch.arange(-999, 999) * limits.eps / 2
    x, got = evaluate(
        device, between(-87, 88).exp(), between(0.5, 2), near_one, [limits.tiny, limits.max]
    )
    assert ((got["log"] - x.log()).abs() <= 3e-7 * x.log().abs()).all()
    got = evaluate(device, [0, limits.tiny / 2, math.inf, -1])[1]
    assert got["log"][:3].tolist() == [-math.inf, -math.inf, math.inf]
    assert got["log"][3].isnan()
    assert got["clamped_log"][:3].tolist() == [-1, -1, 1]
    assert got["clamped_log"][3].isnan()


# The known answers of Random123 (D. E. Shaw Research): counter, key, and the block after 13 rounds.
KNOWN_ANSWERS = [
    ((0, 0), (0, 0), (0x9D1C5EC6, 0x8BD50731)),
    ((MASK, MASK), (MASK, MASK), (0xFD36D048, 0x2D17272C)),
    ((0x243F6A88, 0x85A308D3), (0x13198A2E, 0x03707344), (0xBA3E4725, 0xF27D669E)),
]


@pytest.mark.parametrize(("counter", "key", "block"), KNOWN_ANSWERS)
def test_threefry_known_answers(device, counter, key, block):
    assert threefry(key, counter) == block
    signed = np.array([[*counter, *key]], np.uint32).view(np.int32)
    cipher = Probe(device=device).set_state({"x": [0], "block": signed})["cipher"]
    assert tuple((cipher[0] & MASK).tolist()) == block


def test_draws_follow_from_seed_row_episode_and_clock(device):
    seed, offset = 0x1234_5678_9ABC_DEF0, 2**32 - 2
    env = Probe(4, device=device, seed=seed, env_offset=offset, episode_length=3)
    batch = env.rollout(7, break_when_any_done=False).cpu()
    for row, step in np.ndindex(4, 7):
        index, (finished, clock), got = offset + row, divmod(step, 3), batch[row, step]
        row_key = threefry((seed & MASK, seed >> 32), (index & MASK, index >> 32))
        episode_key = threefry(row_key, (finished + 1, 0))
        draw = Random(episode_key, clock, 0)
        assert got["bits"].item() & MASK == draw.bits()
        assert got["unit"].item() == draw.uniform()
        assert got["uniform"].item() == draw.uniform(-2, 5)
        assert got["integer"].item() == draw.integer(7)
        assert got["normal"].item() == pytest.approx(draw.normal(), abs=3e-6)
        assert got["other_stream"].item() & MASK == Random(episode_key, clock, 3).bits()


def test_draws_have_their_distributions_and_are_uncorrelated(device):
    env = Probe(2000, device=device, seed=0, episode_length=10)
    batch = env.rollout(50, break_when_any_done=False).cpu()
    count = batch.numel()
    assert batch["unit"].min() >= 0
    assert batch["unit"].max() < 1
    units = [
        batch["unit"],
        (batch["uniform"] + 2) / 7,
        torch.special.ndtr(batch["normal"]),
        (batch["bits"] & MASK) / 2**32,
        (batch["other_stream"] & MASK) / 2**32,
        (batch["action"][..., 0] + 1) / 2,
    ]
    for unit in units:  # Kolmogorov and Smirnov's bound, at a level of 1e-4
        distance = (unit.flatten().sort().values - torch.linspace(0, 1, count)).abs().max()
        assert distance < 2.23 / count**0.5
    assert (batch["integer"].flatten().bincount() - count / 7).abs().max() < 5 * (count / 7) ** 0.5

    neighbours = [batch["unit"].roll(*shift) for shift in ((1, 0), (1, 1), (10, 1))]
    correlations = torch.stack([unit.flatten() for unit in units + neighbours]).corrcoef()
    assert correlations.fill_diagonal_(0).abs().max() < 5 / count**0.5
