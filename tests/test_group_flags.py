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
