"""Programs written as TorchRL's tutorials write them learn, and keep the fast path."""

import pytest

import torchrl_warp as tw
from examples import torchrl_mappo, torchrl_ppo


@pytest.fixture(autouse=True)
def no_stock_loop(monkeypatch, set_threads):
    set_threads(1)
    monkeypatch.setattr(tw.Collector, "stock_rollout", None)


def test_single_agent_ppo(device):
    assert torchrl_ppo.train(10, device)[-1] > -500  # random play gets -1,200


def test_multi_agent_ppo(device):
    rewards = torchrl_mappo.train(5, device)
    assert rewards[-1] > 2 * rewards[0] > 0
