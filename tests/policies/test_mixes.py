"""Chosen inputs, widths by group, groups from different actors, and groups that act at random."""

import copy

import pytest
import torch
from contract.support import NONSTOP, assert_same
from tensordict.nn import TensorDictSequential
from torchrl.envs import ExplorationType, set_exploration_type

import torchrl_warp as tw


def game(device="cpu", **options):
    return tw.make("TagGridWorld", 9, device=device, seed=0, episode_length=6, **options)


def trained(env, *args, **options):
    actor = tw.MLPActor(env, *args, **options)
    for weight in actor.parameters():
        weight.data.normal_(std=0.3)
    return actor


def collect(env, policy):
    collector = tw.Collector(env, policy, frames_per_batch=8 * env.num_envs)
    assert collector.unfused_reason is None
    return next(iter(collector))


def assert_acted(batch, *actors):
    for actor in actors:
        action, log_prob = actor[1].out_keys
        expected = actor.get_dist(batch.copy()).log_prob(batch[action])
        torch.testing.assert_close(batch[log_prob], expected)


def test_chosen_inputs(device):
    env = tw.make("CartPole", 9, device=device, episode_stats=True)
    actor = trained(env, 8, in_keys=["step_count", "observation"])
    assert actor.in_keys == ["step_count", "observation"]
    assert_acted(collect(env, actor), actor)


def test_inputs_by_group():
    in_keys = ["observation", ("runners", "episode_reward")]
    actor = tw.MLPActor(game(episode_stats=True), in_keys=in_keys)
    assert actor["taggers"].in_keys == [("taggers", "observation")]
    assert actor["runners"].in_keys == [("runners", "observation"), ("runners", "episode_reward")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"in_keys": ["observatoin"]}, "observatoin"),
        ({"in_keys": [("taggers", "observation")]}, "group 'runners'"),
        ({"in_keys": ("taggers", "observation")}, "one nested key or several"),
        ({"hidden": {"taggers": 8}}, "every group"),
        ({"hidden": {"taggers": 8, "runner": 8}}, "did you mean 'runners'"),
    ],
)
def test_a_wrong_choice_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tw.MLPActor(game(), **options)


def test_groups_from_different_actors_share_a_kernel(device):
    hidden = {"taggers": (16, 8), "runners": (8, 8)}
    new, old = (trained(game(device), hidden) for _ in range(2))
    assert [part[0].module.layers[0].out_features for part in new.module.values()] == [16, 8]
    mix = TensorDictSequential(old["runners"], new["taggers"])
    whole = copy.deepcopy(new)
    whole["runners"].load_state_dict(old["runners"].state_dict())
    assert_same(batch := collect(game(device), mix), collect(game(device), whole))
    assert_acted(batch, *mix)

    game(device).rollout(3, mix)["taggers", "action_log_prob"].sum().backward()
    assert all(weight.grad is not None for weight in new["taggers"].parameters())


def test_groups_may_differ_in_depth_and_activation(device):
    env = game(device)
    mix = trained(env, 8, activation="relu")["taggers"], trained(env, (8, 4))["runners"]
    batch = collect(env, TensorDictSequential(*mix))
    assert_acted(batch, *mix)
    for actor, group in zip(mix, env.group_map, strict=True):
        expected = actor(batch.copy())[group, "logits"]
        torch.testing.assert_close(batch[group, "logits"], expected)


@pytest.mark.parametrize("kind", [ExplorationType.RANDOM, ExplorationType.DETERMINISTIC])
def test_a_random_group_beside_a_network_draws_as_no_policy_does(device, kind):
    far_apart = {"grid_length": 50}  # so that all episodes end at the time limit
    env = game(device, **far_apart)
    mix = TensorDictSequential(tw.RandomActor(env, "taggers"), trained(env, 8)["runners"])
    with set_exploration_type(kind):
        batch = env.rollout(8, mix, **NONSTOP)
    expected = game(device, **far_apart).rollout(8, **NONSTOP)
    assert batch["taggers", "action"].equal(expected["taggers", "action"])
    assert "action_log_prob" not in batch["taggers"]
    assert_acted(batch, mix[1])


def test_a_mix_that_does_more_runs_in_torch():
    env = game()
    actor = tw.MLPActor(env)
    hooked = copy.deepcopy(actor["runners"])
    hooked.register_forward_hook(lambda *_: None)
    for mix in (
        TensorDictSequential(actor["taggers"], hooked),
        TensorDictSequential(actor, actor["runners"]),
        TensorDictSequential(*actor.module.values(), lambda td: td),
        TensorDictSequential(*actor.module.values(), selected_out_keys=env.action_keys),
    ):
        assert tw.Collector(env, mix, frames_per_batch=9).unfused_reason is not None


def test_groups_that_all_act_at_random_draw_as_no_policy_does(device):
    env = game(device)
    policy = TensorDictSequential(*(tw.RandomActor(env, group) for group in env.group_map))
    assert_same(env.rollout(8, policy, **NONSTOP), game(device).rollout(8, **NONSTOP))


class Choosy(tw.PythonEnv):
    def declare(self):
        groups = {
            "pickers": tw.Group(2, tw.Field(1), tw.Discrete(3, 2, masked=True)),
            "movers": tw.Group(1, tw.Field(1), tw.Continuous([-1, 2], [0, 6], 2)),
        }
        return tw.Declaration(state={"x": tw.Field()}, groups=groups)

    class Rules(tw.Rules):
        def reset(self):
            pass

        def step(self):
            pass

        def observe(self):
            for agent in range(2):
                for choice in range(5):
                    self.action_mask[agent, choice] = choice != 1


def test_as_a_module_a_random_group_is_uniform_within_its_mask():
    torch.manual_seed(0)
    view = (env := Choosy(4000)).reset()
    picks, moves = (tw.RandomActor(env, group)(view)[group, "action"] for group in env.group_map)
    assert env.full_action_spec.is_in(view.select(*env.action_keys))
    shares = [picks[..., head].flatten().bincount() / 8000 for head in range(2)]
    torch.testing.assert_close(
        torch.cat(shares), torch.tensor([1, 0, 1, 1, 1]) / 2, atol=0.03, rtol=0
    )
    torch.testing.assert_close(moves.mean((0, 1)), torch.tensor([-0.5, 4.0]), atol=0.08, rtol=0)
