"""The examples are consistent, and their CUDA side compiles, links and agrees with the CPU."""

import pickle

import numpy as np
import pytest
import torch
from cuda_emulation import assert_compiles, assert_matches_cpu

import torchrl_warp as tw
from benchmarks.custom import PythonCartPole
from examples.foraging import Foraging
from examples.inventory import Inventory
from examples.maze import Maze
from torchrl_warp.envs import CartPole


@pytest.mark.parametrize("kind", [Inventory, Foraging, Maze])
def test_example_is_consistent(kind):
    tw.check_consistency(kind, {"short": {"episode_length": 30}})


def test_benchmark_has_the_built_in_rules():
    kind = type("Checked", (PythonCartPole,), {"reference": CartPole.reference})
    tw.check_consistency(kind, {"default": {}}, num_envs=33)


@pytest.mark.parametrize("kind", [Foraging, Maze])
@pytest.mark.slow
def test_example_compiles_for_cuda(kind):
    assert_compiles(kind(device="cpu"))


@pytest.mark.parametrize("kind", [Inventory, pytest.param(Foraging, marks=pytest.mark.slow)])
def test_cuda_driver_runs_python_rules(kind):
    assert_matches_cpu(kind(device="cpu", seed=0), sanitizers=["address"])


def test_actor_runs_in_a_python_kernel(device):
    env = Foraging(5, device=device, seed=0)
    twin = pickle.loads(pickle.dumps(env))
    batch = env.rollout(10, tw.MLPActor(env, hidden=(8,)), break_when_any_done=False)
    actions = batch.select(*env.action_keys).unbind(1)
    again = twin.rollout(10, actions=actions, break_when_any_done=False)
    assert (batch["next"] == again["next"]).all()
    chosen = batch["carriers", "action"].unsqueeze(-1)
    assert batch["carriers", "action_mask"].gather(-1, chosen).all()


def test_uncompiled_replays_a_row():
    batch = Inventory(3, device="cpu", seed=5, price=3, episode_length=4).rollout(
        8, break_when_any_done=False
    )
    one = Inventory.uncompiled(seed=5, row=2, price=3)
    for episode in batch[2].split(4):
        one.reset()
        for frame in episode:
            np.testing.assert_allclose(one.observation, frame["observation"], atol=1e-6)
            one.step(frame["action"])
            assert one.reward == pytest.approx(frame["next", "reward"].item(), abs=1e-5)


def test_print_works_uncompiled_and_warns_compiled(capsys):
    class Talkative(Inventory):
        class Rules(Inventory.Rules):
            def step(self):
                Inventory.Rules.step(self)
                print(f"day {self.clock}:", self.state.stock, end="!")

    one = Talkative.uncompiled()
    one.reset()
    one.step(0)
    assert capsys.readouterr().out == f"day 1: {one.state.stock}!"
    with pytest.warns(UserWarning, match=r"print\(\) does nothing in the compiled"):
        env = Talkative(2, device="cpu", seed=0)
    assert torch.equal(*(e.rollout(3)["next", "reward"] for e in (env, Inventory(2, seed=0))))
