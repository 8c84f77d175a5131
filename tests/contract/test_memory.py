"""A tensor that was handed out never changes, and memory is reused once nothing refers to it."""

import tracemalloc

import pytest
import torch
from torchrl.collectors import Collector
from torchrl.envs import TransformedEnv

import torchrl_warp as tw

from .support import NONSTOP, assert_same, column, reacting, stagger

WRAPS = pytest.mark.parametrize("wrap", [lambda env: env, TransformedEnv], ids=["bare", "wrapped"])


class Witness:
    """Remembers tensors, apart from the TensorDicts that held them."""

    def __init__(self):
        self.seen = []

    def __call__(self, tensordict):
        self.seen += [(key, value, value.clone()) for key, value in tensordict.items(True, True)]
        return tensordict

    def changed(self):
        return {key for key, value, saved in self.seen if not torch.equal(value, saved)}


@WRAPS
def test_stepping_and_resetting(make, wrap):
    base, keep = make(episode_stats=True), Witness()
    env = wrap(base)
    tensordict = keep(stagger(base))
    for step in range(6):
        transition, tensordict = env.step_and_maybe_reset(keep(env.rand_action(tensordict)))
        keep(transition), keep(tensordict), keep(base.get_state()), keep(base.params)
        tensordict = keep(env.step_mdp(keep(env.rand_step(tensordict))))
        tensordict["_reset"] = column(env, [1, 0, step % 2, 1, 0])
        tensordict = keep(env.reset(keep(tensordict)))
    env.rollout(5, auto_reset=False, tensordict=tensordict, set_truncated=True, **NONSTOP)
    env.reset(tensordict)
    env.set_seed(3)
    assert not keep.changed()


def test_what_is_handed_out_shares_no_memory(make):
    env = make(episode_stats=True)
    transition, following = env.step_and_maybe_reset(env.rand_action(env.reset()))
    batch = env.rollout(3, reacting(env), **NONSTOP)
    parts = transition, following.exclude(*env.action_keys), batch, env.get_state()
    addresses = [v.untyped_storage().data_ptr() for part in parts for v in part.values(True, True)]
    assert len(set(addresses)) == len(addresses)


def test_writing_to_what_was_handed_out_changes_nothing_else(make):
    collector = tw.Collector(make(), reacting(make()), frames_per_batch=15, total_frames=45)
    expected = list(tw.Collector(make(), reacting(make()), frames_per_batch=15, total_frames=45))
    for batch, saved in zip(collector, expected, strict=True):
        assert_same(batch, saved)
        batch.zero_()


@WRAPS
@pytest.mark.parametrize("use_buffers", [True, False])
def test_batches_and_what_a_policy_saw_or_gave(make, wrap, use_buffers):
    keep, act = Witness(), reacting(make())
    collector = tw.Collector(
        wrap(make()),
        lambda tensordict: keep(act(tensordict)),
        frames_per_batch=15,
        total_frames=90,
        use_buffers=use_buffers,
        set_truncated=True,
    )
    for index, batch in enumerate(collector):
        keep(batch)
        if index in (1, 3):
            collector.reset(None if index == 1 else [0, 2])
    assert not keep.changed()


def test_batches_of_the_stock_collector(make):
    keep = Witness()
    for batch in Collector(make(), frames_per_batch=15, total_frames=45):
        keep(batch)
    assert not keep.changed()


def large(case):
    """An environment, and a number of steps, whose batches are worth recycling."""
    env = case()
    rows = 2**17 // env.engine.layout.step_bytes + 1
    return case(num_envs=rows), 64


def biggest(batch):
    return max(batch.values(True, True), key=lambda value: value.nbytes)


@pytest.mark.parametrize(
    "derive",
    [
        lambda tensor: tensor[0, :2],
        lambda tensor: tensor.detach().flatten()[5:],
        lambda tensor: torch.from_numpy(tensor.numpy()[-1]),
        lambda tensor: torch.from_dlpack(tensor),
        lambda tensor: torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage()),
    ],
    ids=["slice", "detached", "numpy", "dlpack", "storage"],
)
def test_a_view_outlives_its_batch(case, derive):
    env, steps = large(case)
    view = derive(biggest(env.rollout(steps, **NONSTOP)))
    saved = view.clone()
    for _ in range(3):
        biggest(env.rollout(steps, **NONSTOP)).fill_(7)
    assert torch.equal(view, saved)


def test_a_tensor_saved_for_backward_outlives_its_batch(case):
    env, steps = large(case)
    weight = torch.ones((), requires_grad=True)
    loss = (biggest(env.rollout(steps, **NONSTOP)) * weight).sum()
    for _ in range(3):
        biggest(env.rollout(steps, **NONSTOP)).fill_(7)
    loss.backward()
    assert torch.equal(weight.grad, loss.detach())


@pytest.mark.parametrize("reacts", [False, True])
def test_recycled_memory_is_rewritten_in_full_and_stays_flat(case, reacts):
    env, steps = large(case)
    policy, frames = reacting(env) if reacts else None, env.num_envs * steps
    expected = large(case)[0].rollout(5 * steps, policy, **NONSTOP).split(steps, 1)
    addresses = set()
    tracemalloc.start()  # recycled blocks are NumPy's, which reports to it
    try:
        collector = tw.Collector(env, policy, frames_per_batch=frames, total_frames=5 * frames)
        for part, batch in zip(expected, collector, strict=True):
            assert_same(batch.exclude("collector"), part)
            addresses.add(biggest(batch).data_ptr())
            batch.apply_(lambda value: value.fill_(1))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(addresses) <= 3
    assert batch.bytes() / 2 < peak < 3.2 * batch.bytes()


def test_return_same_td_writes_to_the_same_tensors(make):
    collector = tw.Collector(make(), frames_per_batch=15, total_frames=45, return_same_td=True)
    seen = [(batch, [v.data_ptr() for v in batch.values(True, True)]) for batch in collector]
    assert all(batch is seen[0][0] and addresses == seen[0][1] for batch, addresses in seen)
