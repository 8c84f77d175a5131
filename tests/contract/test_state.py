import copy
import io
import pickle

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl.collectors import Collector
from torchrl.envs import Compose, StepCounter, TransformedEnv, VecNormV2

import torchrl_warp as tw

from .support import NONSTOP, assert_same, collect, column, differ, future, reacting, stagger

FRAMES = {"frames_per_batch": 15, "total_frames": 75}


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True, map_location="cpu")


@pytest.mark.parametrize("episode_stats", [False, True])
def test_a_state_holds_the_whole_future(make, episode_stats):
    env, other = make(episode_stats=episode_stats), make(episode_stats=episode_stats, seed=9)
    view = env.reset()
    for _ in range(6):
        _, view = env.step_and_maybe_reset(env.rand_action(view))
    state = env.get_state()
    saved = state.clone()
    assert state.batch_size == (5,)
    expected = env.rollout(9, auto_reset=False, tensordict=view, **NONSTOP)
    assert_same(state, saved)
    for each in env, other:
        assert_same(each.set_state(state), view.exclude(*env.action_keys).filter_empty_())
        assert_same(future(each), expected)
    assert_same(state, saved)


def test_rows_may_be_reordered_and_repeated(make):
    env, order = make(), [4, 4, 0, 2, 1, 3, 0]
    stagger(env)
    other = make(num_envs=7, seed=1)
    other.set_state(env.get_state()[order])
    assert_same(future(other), future(env)[order])


def test_finished_rows_stay_finished(make):
    env, other = make(episode_length=1), make(episode_length=1)
    after = env.rand_step(env.reset())["next"].exclude(*env.reward_keys)
    assert_same(other.set_state(env.get_state()), after)
    assert_same(other.reset(env.get_state(), set_state=True), after)


def test_named_fields_alone_begin_an_episode(make):
    source, env = make(reset_pool_size=20), make(episode_stats=True, seed=1)
    view = source.reset()
    stagger(env)
    result = env.set_state(source.get_state().exclude("episode"))
    assert_same(result.select(*view.keys(True, True)), view)
    assert result["is_init"].all()


@pytest.mark.parametrize("through_reset", [False, True])
def test_a_mask_picks_the_rows_to_restore(make, through_reset):
    source, env = make(seed=1), make()
    views = stagger(source), env.reset()
    states, mask = (source.get_state(), env.get_state()), column(env, [1, 0, 1, 1, 0])[:, 0]
    given = states[0].clone()
    if through_reset:
        view = env.reset(given.set("_reset", mask[:, None]), set_state=True)
    else:
        view = env.set_state(given, mask.tolist())
    assert_same(view, torch.where(mask, *views))
    assert_same(env.get_state(), torch.where(mask, *states))
    assert_same(given.exclude("_reset"), states[0])


def test_a_rollout_may_start_from_a_state(make):
    env = make()
    stagger(env)
    state, expected = env.get_state(), future(env)
    for options in {}, {"callback": lambda *_: None}:
        batch = make(seed=1).rollout(9, tensordict=state, set_state=True, **NONSTOP, **options)
        assert_same(batch, expected)


def test_reset_ignores_a_state_unless_asked(make):
    env, source = make(), make(seed=1)
    stagger(source)
    env.reset(source.get_state())
    assert_same(future(env), make().rollout(9, **NONSTOP))


def test_a_bad_state_is_refused_by_name_and_changes_nothing(make):
    env = make()
    state, before = make(seed=1).get_state(), env.get_state()
    name = state.exclude("episode").sorted_keys[0]
    for bad, text in [
        (state.exclude(name), name),
        (state[:3], "shape"),
        (state.clone().set(name, state[name] * torch.nan), name),
        (state.exclude(("episode", "key")), "key"),
        (state.clone().set(("episode", "clock"), torch.full([5], -1)), "clock"),
    ]:
        with pytest.raises(ValueError, match=text):
            env.set_state(bad)
    for call in lambda: env.set_state(None), lambda: env.reset(set_state=True):
        with pytest.raises(TypeError, match="state"):
            call()
    assert_same(env.get_state(), before)


def lived_in(make):
    env = make(reset_pool_size=3, env_offset=11, episode_length=3)
    for name, values in env.params.items():
        env.set_params(**{name: values * torch.linspace(0.9, 1, 5, device=env.device)})
    stagger(env)
    return env


def test_state_dict(make):
    env, other = lived_in(make), make(seed=1)
    other.load_state_dict(through_a_file(env.state_dict()))
    assert_same(other.params, env.params)
    assert_same(future(other), future(env))
    for each in env, other:
        each.set_seed(4)
    assert_same(other.rollout(9, **NONSTOP), env.rollout(9, **NONSTOP))


def test_a_checkpoint_that_does_not_fit_is_refused_and_changes_nothing(make):
    env = make()
    with pytest.raises(ValueError, match="num_envs=3"):
        env.load_state_dict(make(num_envs=3).state_dict())
    for key, value in {"format_version": 2, "episode_length": 0, "seed": "x"}.items():
        state = make(seed=1).state_dict()
        state["_extra_state"][key] = value
        with pytest.raises((ValueError, TypeError), match=key.replace("_", ".")):
            env.load_state_dict(state)
    assert_same(future(env), future(make()))


def test_a_checkpoint_knows_its_configuration():
    start = {"num_taggers": 2, "use_full_observation": False, "starting_location_y": [0, 1, 2]}
    state = tw.make("TagGridWorld", starting_location_x=[0, 1, 2], **start).state_dict()
    tw.make("TagGridWorld", starting_location_x=torch.arange(3), **start).load_state_dict(state)
    with pytest.raises(ValueError, match="grid_length"):
        tw.make(
            "TagGridWorld", starting_location_x=[0, 1, 2], grid_length=4, **start
        ).load_state_dict(state)
    with pytest.raises(ValueError, match="starting_location_x"):
        tw.make("TagGridWorld", starting_location_x=[2, 1, 0], **start).load_state_dict(state)
    with pytest.raises(ValueError, match="TagGridWorld"):
        tw.make("Pendulum").load_state_dict(state)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("wrap", [lambda env: env, TransformedEnv], ids=["bare", "transformed"])
def test_copies_are_equal_and_independent(make, clone, wrap):
    collector = tw.Collector(lived_in(make), **FRAMES)
    next(iter(collector))
    env = wrap(collector.env)
    copied = clone(env)
    assert_same(copied.rollout(9, **NONSTOP), env.rollout(9, **NONSTOP))


def test_moving_between_devices_keeps_everything(make, device):
    env, twin = lived_in(make), lived_in(make)
    assert env.to("cpu") is env
    assert env.observation_spec.device == future(env).device == torch.device("cpu")
    future(twin)
    assert_same(future(env.to(device)), future(twin))
    assert env.device.type == env.reset().device.type == device


def counted(env):
    return TransformedEnv(env, StepCounter(3))


def normalised(env):
    keys = [key for key in env.observation_keys if "observation" in key]
    keys = [key for key in keys if env.observation_spec[key].dtype.is_floating_point]
    keys = keys or env.reward_keys
    return TransformedEnv(env, Compose(VecNormV2(keys, reduce_batch_dims=True), StepCounter(3)))


@pytest.mark.parametrize("wrap", [lambda env: env, counted, normalised])
@pytest.mark.parametrize("reacts", [False, True])
def test_a_collector_continues_from_its_state_dict(make, wrap, reacts):
    def remembering(tensordict):
        seen = tensordict.get("seen", torch.zeros(5, device=tensordict["done"].device))
        return act(tensordict).set("seen", seen + 1)

    act, policy = reacting(make()), remembering if reacts else None
    collector = tw.Collector(wrap(make()), policy, **FRAMES)
    batches = iter(collector)
    next(batches), next(batches)
    state = collector.state_dict()
    rest = collect(batches)
    assert rest.batch_size == (5, 9)
    for saved in through_a_file(state), state, state:
        resumed = tw.Collector(wrap(make(seed=1)), policy, **FRAMES)
        resumed.load_state_dict(saved)
        assert_same(collect(resumed), rest)


def test_the_state_of_a_worker_survives_the_tensordict_it_is_sent_in(make):
    first, second = (tw.Collector(make(seed=seed), worker_idx=1, **FRAMES) for seed in (0, 1))
    next(iter(first))
    second.load_state_dict(TensorDict(first.state_dict()).to_dict())
    assert_same(collect(second), collect(first))


def test_a_collector_resumes_its_policy_too(device):
    def collector(seed):
        torch.manual_seed(seed)
        layer = torch.nn.Linear(3, 1, device=device)
        policy = TensorDictModule(layer, ["observation"], ["action"])
        return tw.Collector(tw.make("Pendulum", 5, seed=seed, device=device), policy, **FRAMES)

    first, second = collector(0), collector(1)
    assert differ(next(iter(first)), next(iter(second)))
    second.load_state_dict(through_a_file(first.state_dict()))
    assert_same(collect(second), collect(first))


def test_a_collector_resumes_unfinished_trajectories(make):
    options = {"frames_per_batch": 15, "trajs_per_batch": 3, "traj_format": "cat"}
    first, second = tw.Collector(make(), **options), tw.Collector(make(seed=1), **options)
    batches = iter(first)
    next(batches)
    second.load_state_dict(through_a_file(first.state_dict()))
    for _, got, expected in zip(range(4), second, batches, strict=False):
        assert_same(got, expected)


def test_the_stock_collector_can_load_its_own_state(make):
    collector = Collector(make(), **FRAMES)
    state = collector.state_dict()
    collector.load_state_dict(state, strict=False)
    assert next(iter(collector)).batch_size == (5, 3)
    with pytest.raises(ValueError, match=r"torchrl_warp\.Collector"):
        tw.Collector(make(), **FRAMES).load_state_dict(state)
