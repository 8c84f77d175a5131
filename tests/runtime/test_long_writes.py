"""However a batch is written, in short runs or long, streamed or not, it has the same values."""

import pytest
import torch
from cuda_emulation.probes import Mosaic

import torchrl_warp as tw

NONSTOP = {"break_when_any_done": False}
MAKERS = {
    "lanes": lambda *rows, **common: tw.make("Pendulum", *rows, **common),
    "narrow lanes": lambda *rows, **common: Mosaic(*rows, cells=5, **common),
    "teams": lambda *rows, **common: Mosaic(*rows, cells=70, **common),
}


def leaves(batch):
    return {key: value.cpu() for key, value in batch.items(True, True)}


@pytest.mark.parametrize("steps", [2, 7, 100, 128, 301])
@pytest.mark.parametrize("kind", MAKERS)
def test_rollout_equals_single_steps(kind, steps, device):
    common = {"device": device, "seed": 0, "episode_length": 9}
    whole = MAKERS[kind](77, **common).rollout(steps, **NONSTOP)
    env = MAKERS[kind](77, **common)
    tensordict, singles = env.reset(), []
    for _ in range(steps):
        single, tensordict = env.step_and_maybe_reset(env.rand_action(tensordict))
        singles.append(single)
    torch.testing.assert_close(leaves(whole), leaves(torch.stack(singles, 1)), rtol=0, atol=0)


@pytest.mark.parametrize("steps", [3, 100, 301])
@pytest.mark.parametrize("kind", MAKERS)
def test_batch_too_large_for_the_cache_equals_its_shards(kind, steps, device, set_threads):
    set_threads(5)  # with fewer, lanes do not stream short batches
    common = {"device": device, "seed": 0, "episode_length": 9}
    rows = (40 << 20) // (steps * MAKERS[kind](1, **common).engine.layout.step_bytes) | 1
    whole = MAKERS[kind](rows, **common).rollout(steps, **NONSTOP)
    size = rows // 5 + 1
    for first in range(0, rows, size):
        shard = MAKERS[kind](min(size, rows - first), env_offset=first, **common)
        got, expected = whole[first : first + size], shard.rollout(steps, **NONSTOP)
        assert all(value.equal(expected[key]) for key, value in got.items(True, True))
