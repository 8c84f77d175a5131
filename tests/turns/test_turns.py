import dataclasses

import pytest
import torch
from torchrl.envs import check_env_specs

import torchrl_warp as tw

from .pig import BANK, PLAYERS, ROLL, Pig, PigInCpp


def test_a_step_has_the_player_to_move_and_a_reward_for_each(device):
    env = Pig(num_envs=2, seed=0, device=device)
    check_env_specs(env)
    root = env.set_state({"player": [2, 0], "score": [[0, 0, 0], [9, 0, 0]], "pot": [2, 4]})
    frame = env.step(root.set("action", torch.tensor([BANK, BANK], device=device)))
    assert frame["player"].tolist() == [[2], [0]]
    assert frame["next", "player"].tolist() == [[0], [1]]
    assert frame["next", "reward"].tolist() == [[-0.5, -0.5, 2], [4, -1, -1]]
    assert frame["next", "terminated"].tolist() == [[False], [True]]
    with pytest.raises(ValueError, match=r"player.* at most 2"):
        env.set_state(env.get_state().set("player", torch.tensor([0, 3], device=device)))


@pytest.mark.parametrize("kind", [Pig, PigInCpp])
def test_the_checker_passes_turns(kind):
    report = tw.check_consistency(kind, {"stats": {"episode_stats": kind is PigInCpp}})
    assert report.unreached == ()
    assert report.scenarios["stats"].terminated


def test_the_checker_finds_a_reward_that_goes_to_the_wrong_player():
    class Crooked(PigInCpp):
        header = PigInCpp.header

        class reference(Pig.reference):
            def step(self):
                super().step()
                self.reward = self.reward[::-1]

    with pytest.raises(tw.ConsistencyError, match="reward"):
        tw.check_consistency(Crooked, {"stats": {"episode_stats": True}})


def test_one_network_plays_for_all_and_does_not_read_the_player(device):
    env = Pig(num_envs=16, seed=0, device=device)
    actor = tw.MLPActor(env, hidden=(8,))
    (batch,) = tw.Collector(env, actor, frames_per_batch=16 * 40, total_frames=16 * 40)
    assert batch["player"].unique().tolist() == [0, 1, 2]
    assert batch["action_mask"].gather(-1, batch["action"].unsqueeze(-1)).all()
    assert (batch["player"] == batch["next", "player"])[batch["action"] == ROLL].any()
    again = actor(batch.select("observation", "action_mask"))
    torch.testing.assert_close(again["logits"], batch["logits"])


def test_the_uncompiled_rules_take_turns():
    game = Pig.uncompiled(seed=0)
    game.reset()
    mover, game.state.pot = game.state.player, 8
    game.step(BANK)
    assert game.state.player == (mover + 1) % PLAYERS
    assert game.reward.tolist() == [8 if p == mover else -2 for p in range(PLAYERS)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"players": 1}, "players must be between 2"),
        ({"players": True}, "players must be an integer"),
        ({"state": {"player": tw.Field()}}, "has 'player' already"),
        ({"groups": {"g": tw.Group(2, tw.Field(1), tw.Discrete(2))}}, "cannot go with groups"),
    ],
)
def test_a_bad_declaration_of_players_is_refused(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        dataclasses.replace(Pig.declare(None), **change)
