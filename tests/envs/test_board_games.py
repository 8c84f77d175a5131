import functools

import numpy as np
import pytest
import torch
from pgx_games import IDS, PgxGame, recorded

import torchrl_warp as tw

games = pytest.mark.parametrize("name", IDS)


def assert_shows(game, frame, observation, mask, player, reward, terminated):
    action = game["action"][frame]
    if frame == 0 or game["legal_action_mask"][frame - 1, action]:  # Pgx plays an illegal move
        assert np.array_equal(observation, game["observation"][frame])
    assert np.array_equal(mask, game["legal_action_mask"][frame])
    assert np.array_equal(reward, game["rewards"][frame])
    assert (player, terminated) == (game["current_player"][frame], game["terminated"][frame])


def scripts(name):
    """The recorded games, and their `[games, longest]` actions."""
    played = recorded(name)
    moves = [torch.tensor(game["action"][1:]).long() for game in played]
    return played, torch.nn.utils.rnn.pad_sequence(moves, batch_first=True)


@games
def test_the_kernel_replays_pgxs_games(name, device):
    played, actions = scripts(name)
    env = tw.make(name, len(played), seed=0, device=device)
    env.reset()
    starters = torch.tensor([game["current_player"][0] for game in played])
    frames = [env.set_state(env.get_state().set("player", starters))]
    frames[0]["reward"] = torch.zeros(len(played), 2)
    for action in actions.T:
        frames.append(env.step(frames[-1].exclude("reward").set("action", action))["next"])
    keys = "observation", "action_mask", "player", "reward", "terminated"
    shown = [torch.stack([frame[key] for frame in frames], 1).cpu().numpy() for key in keys]
    for row, game in enumerate(played):
        for frame in range(len(game["action"])):
            assert_shows(game, frame, *(values[row, frame] for values in shown))


@games
@pytest.mark.slow
def test_the_checker_holds_each_game_to_pgx_itself(name):
    pytest.importorskip("pgx")
    _, actions = scripts(name)

    def script(rows):
        clock = rows["state", "episode", "clock"].unsqueeze(1).cpu()
        return rows.set("action", actions.gather(1, clock).squeeze(1))

    configs = {"random": {}, "scripted": {"num_envs": len(actions), "policy": script}}
    original = functools.partial(PgxGame, name)
    report = tw.check_consistency(name, configs, num_episodes=1, original=original)
    assert report.unreached == ()


@pytest.mark.slow
@pytest.mark.parametrize(("size", "komi"), [(2, 0), (3, 0), (5, -2), (8, 0.5), (13, 7.5)])
def test_go_is_pgxs_at_other_sizes_and_komis(size, komi):
    pytest.importorskip("pgx")
    config = {"size": size, "komi": komi}
    original, episodes = functools.partial(PgxGame, "Go"), max(60 // size**2, 1)
    tw.check_consistency("Go", {"other": config}, num_episodes=episodes, original=original)


@pytest.mark.parametrize("size", [2, 5, 8, 19])
def test_hex_of_any_size_is_won_by_joining_the_edges(size):
    game = tw.envs.Hex.uncompiled(size=size)
    game.reset()
    black = game.state.player
    for row in range(size):
        assert not game.terminated
        game.step(size * row + size - 1)
        if row < size - 1:
            game.step(size * row)
    assert game.terminated
    assert game.reward[black] == 1


@pytest.mark.parametrize("name", ["Hex", "Go"])
@pytest.mark.parametrize("size", [1, 20, 9.0])
def test_a_bad_size_is_refused(name, size):
    with pytest.raises((TypeError, ValueError), match="size must be"):
        tw.make(name, size=size)
