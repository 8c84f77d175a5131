import copy
import math
import pickle

import pytest
import torch
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.collectors import Collector as StockCollector
from torchrl.envs import (
    CatFrames,
    ExplorationType,
    RenameTransform,
    StepCounter,
    set_exploration_type,
)
from torchrl.objectives import ClipPPOLoss, SACLoss

import torchrl_warp as tw

NONSTOP = {"break_when_any_done": False}


class Mixed(tw.Env):
    """Masked multi-categorical and continuous groups, with observations of every type."""

    header = "../data/mixed_groups.h"

    def declare(self):
        seen = {"spot": tw.Field(2), ("extra", "turn"): tw.Field((), int), "odd": tw.Field(1, bool)}
        return tw.Declaration(
            state={"x": tw.Field()},
            groups={
                "pickers": tw.Group(3, seen, tw.Discrete(4, 3, masked=True)),
                "pushers": tw.Group(2, {"spot": tw.Field(2)}, tw.Continuous([-1, 2], [0.5, 7])),
            },
        )


CASES = {
    "CartPole": ("CartPole", {}, {}),
    "Pendulum": ("Pendulum", {}, {}),
    "TagGridWorld": ("TagGridWorld", {"num_taggers": 4}, {}),
    "Mixed": (Mixed, {}, {"hidden": (13,), "activation": "relu"}),
}


def setup(case, device, rows=37, **options):
    name, config, shape = CASES[case]
    env = tw.make(
        name, rows, device=device, **{"seed": 0, "episode_length": 9, **config, **options}
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        actor = tw.MLPActor(env, **shape).cpu()
        for weight in actor.parameters():
            weight.data += 0.05 * torch.randn_like(weight)
    return env, actor.to(device)


def parts(env, actor):
    return [((group,), actor[group]) for group in env.group_map] or [((), actor)]


def collect(env, actor, steps=20, collector=tw.Collector, **options):
    options |= {"frames_per_batch": env.num_envs * steps, "auto_register_policy_transforms": False}
    return next(iter(collector(env, actor, **options)))


@pytest.fixture(params=list(CASES))
def case(request):
    return request.param


@torch.no_grad()
def assert_is_the_modules_own(env, actor, batch):
    for prefix, part in parts(env, actor):
        again = batch.select(*part.in_keys)
        log_prob = part.get_dist(again).log_prob(batch[(*prefix, "action")])
        torch.testing.assert_close(batch[(*prefix, "action_log_prob")], log_prob, atol=1e-5, rtol=0)
        for key in part[0].out_keys:
            torch.testing.assert_close(batch[key], again[key], atol=1e-5, rtol=0)


def test_the_kernel_records_what_the_module_would(case, device):
    env, actor = setup(case, device)
    assert actor.unfused_reason(env) is None
    batch, stock = collect(env, actor), collect(env, actor, collector=StockCollector)
    assert_is_the_modules_own(env, actor, batch)
    layouts = [{k: (v.shape, v.dtype) for k, v in b.items(True, True)} for b in (batch, stock)]
    assert layouts[0] == layouts[1]


def test_replaying_its_actions_through_step_gives_the_same_batch(case, device):
    env, actor = setup(case, device)
    batch, twin = collect(env, actor), setup(case, device)[0]
    carried = twin.reset()
    for recorded in batch.unbind(1):
        step, carried = twin.step_and_maybe_reset(carried.update(recorded.select(*env.action_keys)))
        assert (step == recorded.select(*step.keys(True, True))).all()


def test_samples_depend_only_on_seed_row_episode_and_step(case, device):
    env, actor = setup(case, device)
    before = torch.get_rng_state()
    whole = env.rollout(20, actor, **NONSTOP)
    assert torch.equal(torch.get_rng_state(), before)
    shard = setup(case, device, rows=1, env_offset=33)[0].rollout(20, actor, **NONSTOP)
    assert (shard == whole[33:34]).all()
    collector = tw.Collector(setup(case, device)[0], actor, frames_per_batch=37 * 5)
    pieces = [batch for _, batch in zip(range(4), collector, strict=False)]
    assert (torch.cat(pieces, 1).exclude("collector").to(device) == whole).all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cpu_and_cuda_give_the_same_bits(case):
    cpu, cuda = (collect(*setup(case, device)).cpu() for device in ("cpu", "cuda"))
    assert (cpu == cuda).all()


def uniform_if_right(distribution, action):
    """The probability integral transform of each component, randomised where it is discrete."""
    if hasattr(distribution, "heads"):
        pairs = zip(distribution.heads, action.unbind(-1), strict=True)
        return torch.cat([uniform_if_right(*pair) for pair in pairs], -1)
    if hasattr(distribution, "probs"):
        below = distribution.probs.cumsum(-1) - distribution.probs
        jittered = below + distribution.probs * torch.rand_like(below)
        return jittered.gather(-1, action.unsqueeze(-1))
    low, high = distribution.low, distribution.high
    return distribution.root_dist.cdf((2 * (action - low) / (high - low) - 1).atanh())


@torch.no_grad()
def test_samples_follow_the_distribution_independently(case, device):
    env, actor = setup(case, device, rows=1000)
    batch = collect(env, actor)
    torch.manual_seed(1)
    columns = [
        uniform_if_right(part.get_dist(batch.copy()), batch[(*prefix, "action")]).flatten(2)
        for prefix, part in parts(env, actor)
    ]
    now = torch.cat(columns, 2)
    samples = torch.cat([now[:, 1::2], now[:, ::2]], 2).flatten(0, 1).T.cpu()
    count = samples.shape[1]
    # Kolmogorov-Smirnov at a level of 1e-5, and correlations within 4.5 standard errors.
    distance = (samples.sort().values - torch.arange(count) / count).abs().max()
    assert distance < 2.47 / math.sqrt(count)
    assert (samples.corrcoef() - torch.eye(len(samples))).abs().max() < 4.5 / math.sqrt(count)


def test_masked_choices_are_never_drawn(device):
    pickers = collect(*setup("Mixed", device, rows=500))["pickers"]
    masks = pickers["action_mask"].split([4, 3], -1)
    for mask, choice in zip(masks, pickers["action"].unbind(-1), strict=True):
        allowed, possible = mask.gather(-1, choice.unsqueeze(-1)).squeeze(-1), mask.any(-1)
        assert torch.equal(allowed, possible)
        assert 0 < possible.float().mean() < 1


def test_deterministic_exploration_takes_the_mode(case, device):
    env, actor = setup(case, device)
    with set_exploration_type(ExplorationType.DETERMINISTIC), torch.no_grad():
        assert actor.unfused_reason(env) is None
        batch = env.rollout(10, actor, **NONSTOP)
        again = actor(batch.select(*actor.in_keys))
    for key in env.action_keys:
        torch.testing.assert_close(batch[key], again[key], atol=1e-5, rtol=0)


def test_it_always_uses_the_current_weights(device):
    env, actor = setup("CartPole", device)
    batches = iter(tw.Collector(env, actor, frames_per_batch=370))
    last = actor[0].module.layers[-1]
    for change in (
        lambda: last.bias.data.copy_(torch.tensor([30.0, 0.0])),
        lambda: setattr(last, "bias", nn.Parameter(-last.bias.data)),
    ):
        next(batches)
        change()
        assert (next(batches)["action"] == last.bias.argmax()).all()
        assert actor.unfused_reason(env) is None


ALTERATIONS = {
    "hook": lambda net: net.layers[-1].register_forward_hook(lambda _, __, out: out * 50),
    "pre-hook": lambda net: net.layers[0].register_forward_pre_hook(lambda _, x: x[0] * 9),
    "activation": lambda net: net.layers.__setitem__(1, nn.Sigmoid()),
    "appended": lambda net: net.layers.append(nn.Softplus()),
    "forward": lambda net: setattr(net.layers[1], "forward", torch.cos),
    "no bias": lambda net: setattr(net.layers[0], "bias", None),
    "parametrised": lambda net: nn.utils.parametrizations.weight_norm(net.layers[0]),
}


@pytest.mark.parametrize("alteration", ALTERATIONS)
def test_an_altered_actor_takes_the_general_path(alteration, device):
    env, actor = setup("CartPole", device)
    ALTERATIONS[alteration](actor[0].module)
    assert actor.unfused_reason(env) == "the actor has been hooked or altered"
    assert_is_the_modules_own(env, actor, collect(env, actor, 3))


@pytest.mark.parametrize(
    ("shape", "reason"), [({"hidden": 300}, "too large"), ({"activation": nn.GELU}, "no GELU")]
)
def test_networks_that_kernels_lack_take_the_general_path(shape, reason, device):
    env = tw.make("CartPole", 5, device=device)
    actor = tw.MLPActor(env, **shape)
    assert reason in actor.unfused_reason(env)
    assert_is_the_modules_own(env, actor, collect(env, actor, 3))


@pytest.mark.parametrize(
    ("case", "transform", "inputs"),
    [
        ("Pendulum", lambda: CatFrames(2, dim=-1, in_keys=["observation"]), 6),
        ("CartPole", lambda: RenameTransform(["observation"], ["seen"]), 4),
        ("Mixed", StepCounter, 4),
    ],
)
def test_under_transforms_it_follows_their_specs(case, transform, inputs, device):
    env = setup(case, device)[0].append_transform(transform())
    actor = tw.MLPActor(env)
    assert next(actor.parameters()).shape == (64, inputs)
    assert_is_the_modules_own(env, actor, collect(env, actor, 3))


def test_the_general_path_scores_saturated_actions_as_a_loss_will(device):
    env, actor = setup("Pendulum", device)
    actor[0].module.layers[-1].bias.data[0] = 6
    assert_is_the_modules_own(env, actor, collect(env, actor, 3, StockCollector))


def test_copies_still_run_in_the_kernel():
    env, actor = setup("TagGridWorld", "cpu")
    for copied in (copy.deepcopy(actor), pickle.loads(pickle.dumps(actor))):
        assert copied.unfused_reason(env) is None


@pytest.mark.parametrize("case", ["CartPole", "Pendulum"])
def test_nan_weights_raise(case, device):
    env, actor = setup(case, device)
    next(actor.parameters()).data[0, 0] = torch.nan
    with pytest.raises(ValueError, match="'action' is NaN"):
        env.rollout(3, actor, **NONSTOP)


@pytest.mark.parametrize("case", ["CartPole", "Mixed"])
def test_a_rollout_has_the_gradients_of_the_module(case, device):
    env, actor = setup(case, device)
    batch = env.rollout(5, actor, **NONSTOP)
    for prefix, part in parts(env, actor):
        expected = part.get_dist(batch.detach()).log_prob(batch[(*prefix, "action")])
        got, want = (
            torch.autograd.grad(log_prob.mean(), list(part.parameters()))
            for log_prob in (batch[(*prefix, "action_log_prob")], expected)
        )
        torch.testing.assert_close(got, want)


def test_ppo_starts_from_a_ratio_of_one_and_reaches_every_weight(case, device):
    env, actor = setup(case, device)
    batch = collect(env, actor)
    for prefix, part in parts(env, actor):
        key = part.in_keys[0]
        value = nn.Linear(batch[key].shape[-1], 1, device=device)
        loss = ClipPPOLoss(part, TensorDictModule(value, [key], ["state_value"]))
        ones = torch.ones_like(batch[("next", *prefix, "reward")])
        losses = loss(batch.copy().update({"advantage": ones, "value_target": ones}))
        losses["loss_objective"].backward()
        assert losses["loss_objective"].item() == pytest.approx(-1, abs=1e-5)
        assert all(weight.grad.any() for weight in part.parameters())
    assert actor.unfused_reason(env) is None


def test_it_trains_with_sac(device):
    class Q(nn.Linear):
        def forward(self, observation, action):
            return super().forward(torch.cat([observation, action], -1))

    env, actor = setup("Pendulum", device)
    q = TensorDictModule(Q(4, 1, device=device), ["observation", "action"], ["state_action_value"])
    loss = SACLoss(actor, q)
    loss(collect(env, actor).reshape(-1))["loss_actor"].backward()
    assert all(weight.grad.any() for weight in actor.parameters())


@pytest.mark.parametrize(
    ("arguments", "name"), [({"hidden": (0,)}, "hidden"), ({"activation": "gelu"}, "activation")]
)
def test_bad_arguments_are_refused_by_name(arguments, name):
    with pytest.raises(ValueError, match=name):
        tw.MLPActor(tw.make("CartPole"), **arguments)
