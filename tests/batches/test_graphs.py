"""Graph replay. On the CPU a stand-in records ops and repeats them, as a CUDA graph does."""

import contextlib

import pytest
import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import torchrl_warp as tw
from torchrl_warp.batches.graphs import Replayer


class OpLog(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.overwritten = [], []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        for argument, value in zip(op._schema.arguments, args, strict=False):
            if argument.alias_info is not None and argument.alias_info.is_write:
                self.overwritten += [(each, each.clone()) for each in tree_leaves(value)]
        result = op(*args, **(kwargs or {}))
        self.calls.append((op, args, kwargs or {}, result))
        return result

    def replay(self):
        for op, args, kwargs, result in self.calls:
            if not op.is_view:
                fresh = op(*args, **kwargs)
                for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                    if torch.is_tensor(old) and old is not new:
                        old.copy_(new)


class HostGraphs:
    @contextlib.contextmanager
    def watch_syncs(self):
        syncs = []
        with OpLog() as log:
            yield syncs
        syncs += [op for op, *_ in log.calls if op is torch.ops.aten._local_scalar_dense.default]

    def capture(self, device, work):
        with torch.random.fork_rng(), OpLog() as log:
            result = work()
        for tensor, before in reversed(log.overwritten):
            tensor.copy_(before)
        return log.replay, result


def collect(device, policy, capture):
    env = tw.make("Pendulum", 6, device=device, seed=0, episode_length=5)
    collector = tw.Collector(env, policy, frames_per_batch=24, capture_policy=capture)
    if device == "cpu":
        collector.replayer = Replayer(HostGraphs())
    return collector, iter(collector)


def network(device, *layers):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(3, 8), *layers, nn.Linear(8, 1)).to(device)
    return TensorDictSequential(TensorDictModule(module, ["observation"], ["action"]))


def test_replays_give_the_uncaptured_data_as_weights_and_settings_change(device):
    policy = network(device, activation := nn.LeakyReLU(0.1))
    (collector, captured), (_, plain) = (
        collect(device, policy, None),
        collect(device, policy, False),
    )
    pairs, replayed = [], []
    for index in range(8):
        pairs.append((next(captured), next(plain)))
        replayed.append(collector.uncaptured_reason is None)
        for weight in policy.parameters():
            weight.data.mul_(1.1)
        if index == 4:
            activation.negative_slope = 0.7
    assert replayed == [False, False, True, True, True, False, True, True]
    for got, want in pairs:
        assert set(got.keys(True, True)) == set(want.keys(True, True))
        assert (got == want).all()


def test_each_replay_draws_fresh_random_numbers(device):
    drop = TensorDictModule(nn.Dropout(0.5), ["observation"], ["dropped"])
    collector, batches = collect(device, TensorDictSequential(drop, network(device)), None)
    *_, first, second = (next(batches)["dropped"] == 0 for _ in range(5))
    assert collector.uncaptured_reason is None
    assert not torch.equal(first, second)


class Counting(nn.Module):
    calls = ()

    def forward(self, x):
        self.calls += (None,)
        return x * len(self.calls)


class Waiting(nn.Module):
    def forward(self, x):
        return x * x.sum().item()


class Doubling(nn.Module):
    def forward(self, x):
        return x * 2


@pytest.mark.parametrize(
    ("layer", "capture", "reason"),
    [
        (Counting, None, "the policy contains Counting, which may do something else on each call"),
        (Waiting, True, "the policy or a transform waits for the device"),
        (nn.Tanh, False, "capture_policy is False"),
        (Doubling, True, None),
    ],
)
def test_the_user_can_see_why_a_policy_is_not_captured(device, layer, capture, reason):
    collector, batches = collect(device, network(device, layer()), capture)
    _, plain = collect(device, network(device, layer()), False)
    for _ in range(4):
        assert (next(batches) == next(plain)).all()
    assert collector.uncaptured_reason == reason
