from functools import partial

import cuda_emulation
import pytest
import torch
from torchrl.collectors import Collector

import torchrl_warp as tw
from torchrl_warp.runtime import trajectory_ids


def number_by_scans(done, ids, current, free):
    by_time = done.view(ids.shape).T.contiguous()
    taken = by_time.flatten().cumsum(0).view(by_time.shape)
    # New ids exceed every open one, so a running maximum carries each forward.
    after = torch.where(by_time, taken + (free - 1), current).cummax(0).values
    ids[:, 0], ids[:, 1:] = current, after[:-1].T
    current.copy_(after[-1])
    free.add_(taken[-1, -1])


def assert_numbers_as_scans_do(number, rows, steps, share, device="cpu"):
    generator = torch.Generator().manual_seed(0)
    done = torch.rand(rows, steps, 1, generator=generator) < share
    open_ids = torch.randperm(rows, generator=generator) + 2**40
    expected = torch.empty(rows, steps, dtype=torch.int64), open_ids, torch.tensor(2**41)
    got = [tensor.to(device, copy=True) for tensor in expected]
    number(done.to(device), *got)
    number_by_scans(done, *expected)
    assert all(ours.cpu().equal(theirs) for ours, theirs in zip(got, expected, strict=True))
    assert got[2] == 2**41 + done.sum()


@pytest.mark.parametrize(("rows", "steps"), [(1, 1), (1, 9), (7, 1), (33, 10)])
def test_ids_equal_the_stock_collectors(device, rows, steps):
    torch.manual_seed(0)
    tiny = {"num_taggers": 2, "grid_length": 2, "use_full_observation": False}
    env = tw.make("TagGridWorld", rows, device=device, seed=0, episode_length=4, **tiny)
    current, free = torch.arange(rows, device=device), torch.tensor(rows, device=device)
    for batch in Collector(env, frames_per_batch=rows * steps, total_frames=6 * rows * steps):
        ids = torch.empty(rows, steps, dtype=torch.int64, device=device)
        trajectory_ids.number(batch["next", "done"], ids, current, free)
        assert torch.equal(ids, batch["collector", "traj_ids"])
    assert free > rows


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
@pytest.mark.parametrize(("rows", "steps"), [(2001, 67), (2, 70_000), (100_003, 1), (300, 600)])
def test_large_batches(device, set_threads, threads, share, rows, steps):
    set_threads(threads)
    assert_numbers_as_scans_do(trajectory_ids.number, rows, steps, share, device)


def with_few_counts(source):
    """So that a small batch has several groups of rows in a section."""
    assert source.count("kMostCounts = 1 << 17") == 1
    return source.replace("kMostCounts = 1 << 17", "kMostCounts = 300")


@pytest.mark.parametrize(
    ("sanitizer", "rows", "steps", "share"),
    [
        ("address", 1, 1, 1),
        ("address", 133, 131, 0.1),
        ("address", 2, 4100, 0.01),  # scanned by the larger block
        ("thread", 70, 33, 0.5),
    ],
)
def test_cuda_kernels_in_emulation(sanitizer, rows, steps, share):
    number = partial(cuda_emulation.number_trajectories, sanitizer=sanitizer, edit=with_few_counts)
    assert_numbers_as_scans_do(number, rows, steps, share)
