import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule, TensorDictSequential
from torchrl.data.postprocs import MultiStep as StockMultiStep
from torchrl.modules import QValueModule
from torchrl.objectives import DQNLoss, SoftUpdate

import torchrl_warp as tw
from torchrl_warp.checker.compare import Tolerance, first_difference, form_difference


def collect(name, device, **config):
    env = tw.make(name, num_envs=4, seed=0, device=device, **config)
    return next(iter(tw.Collector(env, frames_per_batch=4 * 30)))


def episode(rewards, done, terminated=None):
    steps = len(rewards)
    done = torch.tensor(done, dtype=torch.bool).view(steps, 1)
    after = {
        "observation": torch.arange(1.0, steps + 1).view(steps, 1),
        "reward": torch.tensor(rewards).view(steps, 1),
        "done": done,
        "terminated": done if terminated is None else torch.tensor(terminated).bool().view(-1, 1),
    }
    return TensorDict({"observation": after["observation"] - 1, "next": after}, [steps])


def column(batch, *key):
    return batch[key].flatten().tolist()


@pytest.mark.parametrize("n_steps", [1, 2, 5, 13, 40])
def test_equals_torchrls_where_that_is_right(n_steps, device):
    batch = collect("Pendulum", device, episode_length=7)
    untouched = batch.clone()
    ours, stock = tw.MultiStep(0.9, n_steps)(batch), StockMultiStep(0.9, n_steps)(batch)
    assert ours.names == stock.names
    ours = ours.exclude(("next", "original_terminated"))
    assert form_difference(ours, stock) is None
    assert first_difference(ours, stock, Tolerance(1e-6, 1e-6)) is None
    assert form_difference(batch, untouched) is None
    assert first_difference(batch, untouched, None) is None


def test_terminated_moves_and_done_stays():
    result = tw.MultiStep(0.5, 2)(episode([1.0] * 6, [0, 0, 1, 0, 1, 0], [0, 0, 1, 0, 0, 0]))
    assert column(result, "next", "terminated") == [0, 1, 1, 0, 0, 0]
    assert column(result, "next", "original_terminated") == [0, 0, 1, 0, 0, 0]
    assert column(result, "next", "done") == [0, 0, 1, 0, 1, 0]
    assert column(result, "next", "observation") == [2, 3, 3, 5, 5, 6]
    assert column(result, "next", "reward") == [1.5, 1.5, 1, 1.5, 1, 1]


@pytest.mark.parametrize("mask_key", ["mask", ("collector", "mask")])
def test_padding_is_never_read(mask_key):
    batch = episode([1, 1, torch.nan, torch.nan], [0, 0, 0, 0])
    result = tw.MultiStep(0.5, 3)(batch.set(mask_key, torch.tensor([True, True, False, False])))
    assert column(result[:2], "next", "reward") == [1.5, 1]
    assert column(result[:2], "next", "observation") == [2, 2]
    assert column(result, "nonterminal") == [1, 0, 0, 0]


def test_a_flattened_batch_stops_where_the_trajectory_changes():
    batch = collect("TagGridWorld", "cpu")
    postproc = tw.MultiStep(0.9, 4)
    flat = postproc(batch.reshape(-1)).reshape(batch.shape)
    assert first_difference(flat, postproc(batch), None) is None


def test_groups_are_summed_beside_a_root_reward_and_commute_with_expand_flags(device):
    batch = collect("TagGridWorld", device, episode_length=7)
    batch["next", "reward"] = batch["next", "runners", "reward"].squeeze(-1)
    postproc = tw.MultiStep(0.9, 3)
    result = postproc(tw.expand_flags(batch))
    stock = StockMultiStep(0.9, 3)(batch)
    torch.testing.assert_close(result["next", "reward"], stock["next", "reward"])
    assert result["next", "runners", "reward"].squeeze(-1).equal(result["next", "reward"])
    assert first_difference(result, tw.expand_flags(postproc(batch)), None) is None


def dqn_targets(batch, next_q, group=()):
    """Read from the loss itself: the Q-values are zero, so each frame's L1 loss is its target."""

    class Q(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = torch.nn.Parameter(torch.tensor(next_q))

        def forward(self, is_next):
            return self.scale * is_next.expand(*is_next.shape[:-1], 2)

    keys = {name: (*group, name) for name in ("action", "action_value", "chosen_action_value")}
    network = TensorDictSequential(
        TensorDictModule(Q(), [(*group, "is_next")], [keys["action_value"]]),
        QValueModule("categorical", keys["action_value"], out_keys=list(keys.values())),
    )
    loss = DQNLoss(network, action_space="categorical", loss_function="l1", reduction="none")
    SoftUpdate(loss, eps=0.5)
    flags = {name: (*group, name) for name in ("reward", "done", "terminated")}
    values = {"action_value": keys["action_value"], "value": keys["chosen_action_value"]}
    loss.set_keys(action=keys["action"], **values, **flags)
    loss.make_value_estimator(gamma=0.5)
    loss.value_estimator.set_keys(steps_to_next_obs=(*group, "steps_to_next_obs"))
    like = batch["next", *group, "reward"]
    batch[*group, "is_next"], batch["next", *group, "is_next"] = like * 0, like * 0 + 1
    batch[keys["action"]] = torch.zeros(like.shape[:-1], dtype=torch.int64)
    return loss(batch)["loss"].tolist()


@pytest.mark.parametrize("next_q", [0.0, 100.0])
def test_dqn_does_not_bootstrap_from_a_terminal_state(next_q):
    batch = episode([1.0] * 3, [0, 0, 1])
    assert dqn_targets(tw.MultiStep(0.5, 3)(batch), next_q) == [1.75, 1.5, 1]


def test_dqn_bootstraps_from_a_time_limit():
    batch = episode([1.0] * 3, [0, 0, 1], [0, 0, 0])
    assert dqn_targets(tw.MultiStep(0.5, 3)(batch), 8.0) == [1.75 + 1, 1.5 + 2, 1 + 4]


@pytest.mark.parametrize(
    ("terminated", "expected"),
    [(1, [[1.75, 3.5], [1.5, 3], [1, 2]]), (0, [[2.75, 4.5], [3.5, 5], [5, 6]])],
)
def test_dqn_on_a_group(terminated, expected):
    batch = episode([0.0] * 3, [0, 0, 1], [0, 0, terminated]).exclude(("next", "reward"))
    rewards = torch.tensor([[1.0], [2.0]]).repeat(3, 1, 1)
    batch["next", "team"] = TensorDict({"reward": rewards}, [3, 2])
    batch = tw.expand_flags(tw.MultiStep(0.5, 3)(batch))
    assert dqn_targets(batch, 8.0, ("team",)) == expected


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="n_steps"):
        tw.MultiStep(0.9, 0)
    with pytest.raises(ValueError, match="gamma"):
        tw.MultiStep(1.1, 2)
    postproc, batch = tw.MultiStep(0.9, 2), episode([1.0], [0])
    with pytest.raises(KeyError, match="no 'reward'"):
        postproc(batch.exclude(("next", "reward")))
    with pytest.raises(ValueError, match="already"):
        postproc(postproc(batch))
    with pytest.raises(ValueError, match="time dimension"):
        postproc(batch[0])


def test_cost_follows_the_episodes_and_not_n_steps():
    done = (torch.arange(200_000) % 40 == 39).unsqueeze(1)  # a step for each pair would take hours
    batch = TensorDict({"next": {"done": done, "reward": torch.ones(200_000, 1)}}, [200_000])
    postproc = tw.MultiStep(1, 2**31 - 1)
    assert sum(buffer.numel() for buffer in postproc.buffers()) < 10
    to_go = postproc(batch)["next", "reward"].view(-1, 40)
    assert (to_go == torch.arange(40, 0, -1)).all()
