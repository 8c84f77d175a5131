"""Every estimate is held to a walk through the game as it was played."""

import itertools

import pytest
import torch
from tensordict.nn import TensorDictModule
from torchrl.objectives.value import GAE

import torchrl_warp as tw

from .pig import Pig

ROWS, STEPS, GAMMA, LAMBDA = 12, 60, 0.9, 0.8


def value(observation):
    return (observation @ torch.tensor([0.3, -0.2])).sin().unsqueeze(-1)


@pytest.fixture(scope="module")
def batch():
    frames = ROWS * STEPS
    _, later = tw.Collector(Pig(ROWS, seed=0), frames_per_batch=frames, total_frames=2 * frames)
    after = later["next"]
    assert after["terminated"].any()
    assert (after["truncated"] & ~after["terminated"]).any()
    return later.set("step", torch.arange(STEPS).repeat(ROWS, 1))


def own_turns(batch, row, first):
    """From the move at `first` on: what its player got until each next turn, and that frame."""
    player, after, total = batch["player"][row, first].item(), batch["next"], 0
    for step in range(first, STEPS):
        total += after["reward"][row, step, player].item()
        if after["terminated"][row, step] or after["player"][row, step] == player:
            yield total, step
            total = 0
        if after["done"][row, step]:
            return


def moves(batch, split):
    """For each frame of `split`: its place, and its player's turns from there."""
    for row, place in itertools.product(range(ROWS), range(STEPS)):
        turns = list(own_turns(batch, row, split["step"][row, place].item()))
        assert split["collector", "mask"][row, place] == bool(turns)
        if turns:
            yield row, place, turns


@pytest.mark.parametrize("vectorized", [False, True])
def test_torchrls_gae_credits_the_player_who_moved(batch, vectorized):
    critic = TensorDictModule(value, ["observation"], ["state_value"])
    gae = GAE(gamma=GAMMA, lmbda=LAMBDA, value_network=critic, vectorized=vectorized)
    split = gae(tw.split_players(batch))
    worth = value(batch["next", "observation"]) * ~batch["next", "terminated"]
    for row, place, turns in moves(batch, split):
        before, advantage = value(split["observation"][row, place]).item(), 0
        for k, (reward, step) in enumerate(turns):
            after = worth[row, step].item()
            advantage += (GAMMA * LAMBDA) ** k * (reward + GAMMA * after - before)
            before = after
        assert split["advantage"][row, place].item() == pytest.approx(advantage, abs=1e-4)


@pytest.mark.parametrize("n_steps", [1, 3])
def test_multistep_counts_a_players_own_moves(batch, n_steps):
    split = tw.MultiStep(GAMMA, n_steps)(tw.split_players(batch))
    for row, place, turns in moves(batch, split):
        rewards, steps = zip(*turns[:n_steps], strict=True)
        expected = sum(GAMMA**k * reward for k, reward in enumerate(rewards))
        assert split["next", "reward"][row, place].item() == pytest.approx(expected, abs=1e-5)
        assert split["steps_to_next_obs"][row, place] == len(rewards)
        for key in ("observation", "action_mask", "terminated"):
            assert split["next", key][row, place].equal(batch["next", key][row, steps[-1]])


def test_the_moves_are_only_reordered_and_each_player_has_its_own_id(batch):
    before = batch.clone()
    split = tw.split_players(batch)
    assert (batch == before).all()
    assert split.names == batch.names
    restored = split.gather(1, split["step"].argsort(1))
    assert (restored.exclude("next", "collector") == batch.exclude("next", "collector")).all()
    owners = torch.stack([batch["collector", "traj_ids"], batch["player"].squeeze(-1)], -1)
    ids = restored["collector", "traj_ids"]
    pairs = torch.cat([owners, ids.unsqueeze(-1)], -1).flatten(0, 1).unique(dim=0)
    assert len(pairs) == len(ids.unique()) == len(owners.flatten(0, 1).unique(dim=0))


def test_padded_and_flat_batches_give_the_same_moves(batch):
    def known(split):
        real = split[split["collector", "mask"]]
        return real[(real["collector", "traj_ids"] * STEPS + real["step"]).argsort()]

    expected = known(tw.split_players(batch))
    assert (known(tw.split_players(tw.split_trajectories(batch))) == expected).all()
    assert (known(tw.split_players(batch.reshape(-1))) == expected).all()


def test_a_batch_that_cannot_be_split_is_refused(batch):
    with pytest.raises(ValueError, match="split already"):
        tw.split_players(tw.split_players(batch))
    with pytest.raises(ValueError, match="apply split_players first"):
        tw.split_players(tw.MultiStep(GAMMA, 2)(batch))
    with pytest.raises(KeyError, match="a game with turns"):
        tw.split_players(batch.exclude("player"))
