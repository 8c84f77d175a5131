"""The write audit ranks store patterns as hardware did, and every built-in is held to the best."""

import itertools

import numpy as np
import pytest
from cuda_emulation import log_stores
from cuda_emulation.audit import STORE, audit
from cuda_emulation.probes import Screen
from matrix import representatives

import torchrl_warp as tw

# The bytes that each leaf has in a step.
CARTPOLE = (16, 16, 4, 8, *[1] * 6)
FIVE_AGENT_TAG = (336, 84, 336, 84, 32, 8, 16, 4, *[1] * 6)
SHORT_RUNS = {
    "ConnectFour": "'player' takes 32 bits in the history, which leaves the runs 5% short",
    "SimpleSpeakerListener": "its rows are lanes, whose history holds a third of the best run",
}


def trial(sizes, waits, steps, rows=32, time_major=False):
    """The audit of a warp that writes each leaf of its rows once in so many steps."""
    stores = []
    for leaf, (size, wait) in enumerate(zip(sizes, waits, strict=True)):
        for row, first in itertools.product(range(rows), range(0, steps, wait)):
            end, place = min(first + wait, steps), row * steps + first
            place = first * rows + row if time_major else place
            stores.append((leaf, place * size, (end - first) * size, end, end))
    return audit(np.array(stores, STORE))


def narrow_leaves_late(wait, steps, sizes=CARTPOLE, narrow=(False,) * 3 + (True,) * 7):
    return trial(sizes, [128 if is_narrow else wait for is_narrow in narrow], steps)


def least_run(length, steps, sizes=FIVE_AGENT_TAG, rows=2):
    waits = [next(2**i for i in itertools.count() if size << i >= length) for size in sizes]
    return trial(sizes, waits, steps, rows)


def assert_ranked_as(audits, measured):
    for (a, rate_a), (b, rate_b) in itertools.permutations(zip(audits, measured, strict=True), 2):
        if rate_a > 1.1 * rate_b:  # the measurements mean nothing below that
            assert a.rank < b.rank


# G steps/s of hand-written trial kernels on an H100, at 2**20 rows.
@pytest.mark.parametrize(
    ("steps", "measured"),
    [(128, [1.5, 13.5, 48.2, 55.0, 55.2]), (100, [1.7, 12.2, 29.8, 38.3, 54.8])],
)
def test_audit_ranks_cartpole_patterns_as_an_h100_did(steps, measured):
    audits = [
        trial(CARTPOLE, [1] * 10, steps),
        trial(CARTPOLE, [8] * 10, steps),
        narrow_leaves_late(8, steps),
        narrow_leaves_late(16, steps),
        trial(CARTPOLE, [1] * 10, steps, time_major=True),
    ]
    assert_ranked_as(audits, measured)


# GB/s on an H200, at 65,536 rows.
@pytest.mark.parametrize(
    ("steps", "measured"),
    [(64, [1362, 1765, 1946, 3635, 3820]), (100, [1288, 1645, 1875, 2973, 3299])],
)
def test_audit_ranks_run_lengths_as_an_h200_did(steps, measured):
    assert_ranked_as([least_run(length, steps) for length in (1, 32, 128, 512, 2048)], measured)


def assert_long_writes(env, steps):
    """Compares with the fastest trial for this kind of row, given this environment's leaves."""
    layout, ours = env.engine.layout, audit(log_stores(env, steps))
    leaves = layout.root + layout.next
    sizes = [leaf.nbytes for leaf in leaves]
    if layout.lanes and layout.agents == 1 and layout.observations[0].dtype.is_floating_point:
        narrow = [not leaf.dtype.is_floating_point for leaf in leaves]
        best = narrow_leaves_late(16, steps, sizes, narrow)
    else:
        best = least_run(512, steps, sizes)
    assert ours.run_bytes >= best.run_bytes
    assert ours.sectors <= best.sectors
    assert ours.request_sectors < 1.3, "threads do not write their runs together"


@pytest.mark.parametrize("steps", [100, pytest.param(128, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", representatives())
def test_built_in_writes_as_well_as_the_best_trial(name, steps, request):
    if reason := SHORT_RUNS.get(name):
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
    assert_long_writes(tw.make(name, device="cpu", seed=0), steps)


def test_large_row_of_one_agent_is_written_by_many_threads():
    assert_long_writes(Screen(device="cpu", seed=0), 100)


def test_single_step_fills_its_sectors():
    ours = audit(log_stores(tw.make("CartPole", device="cpu", seed=0), 1))
    assert ours.sectors == ours.request_sectors == 1


def test_short_waits_are_noticed():
    def edit(source):
        assert source.count("kLongestWait = 128") == 1
        return source.replace("kLongestWait = 128", "kLongestWait = 8")

    ours = audit(log_stores(tw.make("CartPole", device="cpu", seed=0), 100, edit=edit))
    assert ours[:2] == trial(CARTPOLE, [8] * 10, 100)[:2]
