import pytest
import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torchrl.collectors import Collector
from torchrl.modules import QValueModule
from torchrl.objectives import DQNLoss

import torchrl_warp as tw


def game(device):
    return tw.make("TagGridWorld", 5, seed=0, episode_length=3, device=device)


@pytest.mark.parametrize("collector_class", [Collector, tw.Collector])
@pytest.mark.parametrize("return_same_td", [False, True])
def test_as_a_postproc(device, collector_class, return_same_td):
    collector = collector_class(
        game(device),
        frames_per_batch=20,
        total_frames=60,
        postproc=tw.expand_flags,
        return_same_td=return_same_td,
    )
    for batch in collector:
        assert batch["next", "done"].any()
        for group, count in (("taggers", 10), ("runners", 1)):
            for flag in ("done", "terminated", "truncated"):
                expected = torch.stack([batch["next", flag]] * count, 2)
                assert torch.equal(batch["next", group, flag], expected)


def test_leaves_its_input_and_single_agents_alone(device):
    batch = game(device).rollout(2)
    tw.expand_flags(batch)
    assert "done" not in batch["next", "taggers"]
    single = tw.make("Pendulum", 2, device=device).rollout(2)
    assert set(tw.expand_flags(single).keys(True, True)) == set(single.keys(True, True))


def test_a_loss_on_a_group_stops_bootstrapping_where_the_game_ends(device):
    env = game(device)
    values = torch.nn.Linear(45, 5, device=device)
    torch.nn.init.zeros_(values.weight)
    torch.nn.init.ones_(values.bias)
    names = ("action", "action_value", "value", "reward", "done", "terminated")
    keys = {name: ("taggers", name) for name in names}
    actor = TensorDictSequential(
        TensorDictModule(values, [("taggers", "observation")], [keys["action_value"]]),
        QValueModule(
            "categorical",
            keys["action_value"],
            out_keys=[keys["action"], keys["action_value"], keys["value"]],
        ),
    )
    loss = DQNLoss(actor, action_space="categorical", delay_value=False, loss_function="l2")
    loss.set_keys(**keys)
    loss.make_value_estimator(gamma=0.5)

    batch = env.rollout(7, break_when_any_done=False)
    target = batch["next", "taggers", "reward"] + 0.5 * ~batch["next", "terminated"].unsqueeze(2)
    result = loss(tw.expand_flags(batch).reshape(-1))["loss"]
    torch.testing.assert_close(result, (1 - target).square().mean())


@pytest.mark.parametrize("n_steps", [1, 3])
def test_an_agent_that_has_left_is_done_and_terminated(device, n_steps):
    env = tw.make("TagContinuous", seed=0, episode_length=8, device=device)
    state = env.get_state()
    state["x"][:], state["y"][:] = torch.tensor([1.0, 5.0] + [9.0] * 9), 5
    state["heading"][:], state["speed"][0, 0] = 0, 1  # the tagger reaches runner 0 in four steps
    actions = [env.full_action_spec.zero()] * 6
    batch = env.rollout(6, actions=actions, auto_reset=False, tensordict=env.set_state(state))
    assert batch["runners", "alive"][0, :, 0, 0].tolist() == [True] * 4 + [False] * 2

    postproc = tw.MultiStep(0.5, n_steps)
    sees_the_tag = [step + n_steps >= 4 for step in range(6)]
    for result in (tw.expand_flags(postproc(batch)), postproc(tw.expand_flags(batch))):
        runners = result["next", "runners"][0]
        assert runners["terminated"][:, 0, 0].tolist() == sees_the_tag
        assert runners["done"][3:, 0].all()
        assert runners["reward"][4 - n_steps, 0] == -(0.5 ** (n_steps - 1))
        assert not runners["truncated"].any()
        for flag in ("done", "terminated"):
            assert not runners[flag][:, 1:].any()
            assert not result["next", "taggers", flag].any()
            assert not result["next", flag].any()
