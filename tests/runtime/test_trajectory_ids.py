import pytest
import torch
from torchrl.collectors import Collector

import torchrl_warp as tw
from torchrl_warp.runtime import trajectory_ids

IMPLEMENTATIONS = [trajectory_ids.number, trajectory_ids.number_by_scans]


@pytest.mark.parametrize("number", IMPLEMENTATIONS)
@pytest.mark.parametrize(("rows", "steps"), [(1, 1), (1, 9), (7, 1), (33, 10)])
def test_ids_equal_the_stock_collectors(device, number, rows, steps):
    torch.manual_seed(0)
    tiny = {"num_taggers": 2, "grid_length": 2, "use_full_observation": False}
    env = tw.make("TagGridWorld", rows, device=device, seed=0, episode_length=4, **tiny)
    current, free = torch.arange(rows, device=device), torch.tensor(rows, device=device)
    for batch in Collector(env, frames_per_batch=rows * steps, total_frames=6 * rows * steps):
        ids = torch.empty(rows, steps, dtype=torch.int64, device=device)
        number(batch["next", "done"], ids, current, free)
        assert torch.equal(ids, batch["collector", "traj_ids"])
    assert free > rows


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
@pytest.mark.parametrize(("rows", "steps"), [(2001, 67), (2, 70_000), (100_003, 1), (300, 600)])
def test_the_implementations_agree_on_large_batches(set_threads, threads, share, rows, steps):
    set_threads(threads)
    generator = torch.Generator().manual_seed(0)
    done = torch.rand(rows, steps, 1, generator=generator) < share
    open_ids = torch.randperm(rows, generator=generator) + 2**40
    results = []
    for number in IMPLEMENTATIONS:
        outputs = torch.empty(rows, steps, dtype=torch.int64), open_ids.clone(), torch.tensor(2**41)
        number(done, *outputs)
        results.append(outputs)
    assert all(map(torch.equal, *results))
    assert results[0][2] == 2**41 + done.sum()
