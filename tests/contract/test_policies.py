"""Policies that do more than write an action get what TorchRL's own loops give them."""

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl.collectors import Collector
from torchrl.data import Unbounded
from torchrl.envs import TensorDictPrimer, TransformedEnv

import torchrl_warp as tw

from .support import IDS, NONSTOP, assert_same, collect, reacting, stock_rollout


def observation_key(env):
    return next(key for key in env.observation_keys if "observation" in key)


def feature(env, tensordict):
    return tensordict[observation_key(env)].flatten(1)[:, :2].float()


def extra_keys(env, tensordict):
    values = feature(env, tensordict)
    tensordict["score"], tensordict["deep", "er", "sign"] = values.double(), values[:, 0] > 0
    tensordict["wide"] = TensorDict(half=values.half(), batch_size=values.shape)
    for group in env.group_map:
        tensordict[group, "value"] = tensordict[group, "observation"].sum(-1)


def root_memory(env, tensordict):
    tensordict["memory"] = tensordict.get("memory", 0) + feature(env, tensordict)


def next_entries(env, tensordict):
    tensordict["next", "memory"] = feature(env, tensordict) + 1
    tensordict["next", "done"] = torch.ones_like(tensordict["done"])  # the environment's wins


def replaced_observation(env, tensordict):
    observation = tensordict[observation_key(env)]
    tensordict[observation_key(env)] = (observation == 0).to(observation.dtype)


def observation_changed_in_place(env, tensordict):
    observation = tensordict[observation_key(env)]
    observation.copy_(observation == 0)


def other_action_dtype(env, tensordict):
    for key in env.action_keys:
        value = tensordict[key]
        tensordict[key] = value.double() if value.is_floating_point() else value.short()


def private_key(env, tensordict):
    tensordict["_scratch"] = feature(env, tensordict)


def new_tensordict(env, tensordict):
    return tensordict.select(*env.action_keys).set("score", feature(env, tensordict))


HABITS = [
    extra_keys,
    root_memory,
    next_entries,
    replaced_observation,
    observation_changed_in_place,
    other_action_dtype,
    private_key,
    new_tensordict,
]


def policy_with(habit, env):
    act = reacting(env)

    def policy(tensordict):
        tensordict = tensordict.copy() if habit is new_tensordict else tensordict
        result = habit(env, act(tensordict))
        return tensordict if result is None else result

    return policy


@pytest.mark.parametrize("habit", HABITS)
def test_in_a_rollout(make, habit):
    policy = policy_with(habit, make())
    assert_same(make().rollout(9, policy, **NONSTOP), stock_rollout(make(), 9, policy, **NONSTOP))


@pytest.mark.parametrize("use_buffers", [True, False])
@pytest.mark.parametrize("habit", HABITS)
def test_in_a_collector(make, habit, use_buffers):
    policy = policy_with(habit, make())
    options = {"frames_per_batch": 15, "total_frames": 45, "use_buffers": use_buffers}
    ours = tw.Collector(make(), policy, **options)
    assert ours.slow_path_reason is None
    assert_same(collect(ours), collect(Collector(make(), policy, **options)))


def test_a_policy_sees_current_trajectory_ids(make):
    def note_ids(env, tensordict):
        tensordict["seen"] = tensordict[IDS].clone()

    policy = policy_with(note_ids, make())
    batch = collect(tw.Collector(make(), policy, frames_per_batch=35, total_frames=70))
    assert torch.equal(batch["seen"], batch[IDS])


def test_entries_of_the_start_are_carried(make):
    for policy in None, reacting(make()):
        env, twin = make(), make()
        goal = {"goal": torch.arange(5.0), "extra": {"tag": torch.arange(5)}}
        ours, theirs = (
            {"auto_reset": False, "tensordict": each.reset().update(goal), **NONSTOP}
            for each in (env, twin)
        )
        assert_same(env.rollout(6, policy, **ours), stock_rollout(twin, 6, policy, **theirs))


def test_recurrent_state_under_a_primer(make):
    def remember(env, tensordict):
        tensordict["next", "memory"] = tensordict["memory"] + 1

    env = make(episode_stats=True)
    memory = Unbounded(1, device=env.device)
    primed = TransformedEnv(env, TensorDictPrimer(memory=memory, expand_specs=True))
    policy = policy_with(remember, env)
    batch = collect(tw.Collector(primed, policy, frames_per_batch=15, total_frames=45))
    assert torch.equal(batch["memory"].long(), batch["step_count"])


def test_text_is_kept(make):
    def label(env, tensordict):
        tensordict["note"] = "text"

    policy = policy_with(label, make())
    batches = [
        make().rollout(3, policy, **NONSTOP),
        next(iter(tw.Collector(make(), policy, frames_per_batch=15, use_buffers=False))),
    ]
    for batch in batches:
        assert batch[4, 2]["note"] == "text"
        assert_same(
            batch.exclude("note", "collector"), make().rollout(3, reacting(make()), **NONSTOP)
        )


def test_gradients_of_a_policys_outputs_survive_a_rollout(make):
    weight = torch.ones((), requires_grad=True)

    def weigh(env, tensordict):
        tensordict["score"] = feature(env, tensordict) * weight

    env = make()
    batch = env.rollout(5, policy_with(weigh, env), **NONSTOP)
    batch["score"].sum().backward()
    torch.testing.assert_close(weight.grad, batch["score"].sum().detach().cpu())


def test_a_module_acts_the_same_on_every_route(device):
    torch.manual_seed(0)
    layer = torch.nn.Linear(3, 1, device=device)
    module = TensorDictModule(layer, ["observation"], ["action"])

    def make():
        return tw.make("Pendulum", 5, seed=0, episode_length=4, device=device)

    expected = stock_rollout(make(), 9, module, **NONSTOP)
    for policy in module, layer:
        batch = make().rollout(9, policy, **NONSTOP)
        assert batch["action"].requires_grad
        assert_same(batch, expected)
    collector = tw.Collector(make(), module, frames_per_batch=45, total_frames=45)
    assert_same(collect(collector).exclude("collector"), expected)


class Counting(TensorDictModule):
    """Recurrent, without reading `is_init`."""

    def __init__(self):
        keys = ["action", ("next", "memory")]
        super().__init__(lambda memory: (memory, memory + 1), ["memory"], keys)

    def make_tensordict_primer(self):
        return TensorDictPrimer(memory=Unbounded(1), expand_specs=True)


@pytest.mark.filterwarnings("error::FutureWarning")
def test_a_policy_gets_the_transforms_that_it_needs_and_no_others():
    def collector(policy, **options):
        env = tw.make("Pendulum", 5, episode_length=4, episode_stats=True)
        return tw.Collector(env, policy, frames_per_batch=45, **options)

    plain = TensorDictModule(torch.nn.Linear(3, 1), ["observation"], ["action"])
    assert isinstance(tw.Collector(tw.make("Pendulum"), plain, frames_per_batch=1).env, tw.Env)
    for options in {}, {"auto_register_policy_transforms": True}:
        batch = next(iter(collector(Counting(), **options)))
        assert torch.equal(batch["memory"].long(), batch["step_count"])


def test_a_policy_may_change_dtypes_between_steps(make):
    def drifting(env, tensordict):
        is_first = tensordict["step_count"].sum() == 0
        tensordict["score"] = tensordict["step_count"] * (1 if is_first else 0.5)

    env, twin = make(episode_stats=True), make(episode_stats=True)
    policy = policy_with(drifting, env)
    assert_same(env.rollout(3, policy, **NONSTOP), stock_rollout(twin, 3, policy, **NONSTOP))
