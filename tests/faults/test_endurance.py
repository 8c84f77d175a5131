"""Very large batches and very long runs."""

import gc
import os
from collections import deque
from pathlib import Path

import pytest
import torch
from contract.support import NONSTOP, assert_same

import torchrl_warp as tw

pytestmark = pytest.mark.slow


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


class Lamps(tw.Env):
    header = "lamps.h"

    def declare(self, lamps):
        return tw.Declaration(
            state={"number": tw.Field((), int)},
            observation=tw.Field(lamps, bool),
            action=tw.Discrete(2),
            constants={"kLamps": lamps},
        )


@pytest.mark.parametrize(("lamps", "lanes"), [(48, True), (4096, False)])
def test_far_end_of_a_batch_with_over_two_billion_elements(lamps, lanes, device):
    """Needs 6 GB."""
    steps, tail = 128, 100
    rows = 2**31 // (steps * lamps) + 1 + tail
    env = Lamps(rows, device=device, seed=0, lamps=lamps)
    assert env.engine.layout.lanes == lanes
    batch = env.rollout(steps, **NONSTOP)
    assert batch["next", "observation"][:-tail].numel() > 2**31
    for first in 0, rows - tail:
        shard = Lamps(tail, device=device, seed=0, lamps=lamps, env_offset=first)
        assert_same(batch[first : first + tail], shard.rollout(steps, **NONSTOP))


@pytest.mark.parametrize("held", [1, 4])
def test_a_billion_steps_take_the_memory_of_the_batches_held_plus_two(held):
    env, frames = tw.make("Pendulum", 4096, device="cpu", seed=0), 4096 * 250
    gc.collect()  # what earlier tests left must not be counted as a saving
    before, batches, used = resident_bytes(), deque(maxlen=held), []
    for batch in tw.Collector(env, frames_per_batch=frames, total_frames=1000 * frames):
        batches.append(batch)
        used.append(resident_bytes() - before)
    size = batch.bytes()
    print(f"{len(used) * frames:,} steps; {size=:,}; used {used[500]:,}, then {max(used):,}")
    assert held * size < max(used) < (held + 2) * size
    assert max(used) - used[500] < size / 50  # the allocator's small pools settle by then
    assert torch.isfinite(batch["next", "reward"]).all()
