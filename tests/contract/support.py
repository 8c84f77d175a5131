"""Plain, slow ways to get data, and an exact way to compare it."""

import torch
from tensordict import TensorDict
from torchrl.envs import EnvBase, step_mdp

FLAGS = ("done", "terminated", "truncated")
IDS = ("collector", "traj_ids")
NONSTOP = {"break_when_any_done": False}


def assert_same(actual, expected):
    """Equal keys, batch sizes, dtypes and values. Unlike in `assert_allclose_td`, NaN fails."""
    assert actual.batch_size == expected.batch_size
    assert set(actual.keys()) == set(expected.keys())
    for key, value in expected.items():
        if isinstance(value, torch.Tensor):
            got = actual[key]
            assert (got.dtype, got.shape) == (value.dtype, value.shape), key
            assert torch.equal(got.cpu(), value.cpu()), key
        else:
            assert_same(actual[key], value)


def differ(first, second):
    return bool((first != second).any())


def column(env, values):
    return torch.tensor(values, dtype=torch.bool, device=env.device).view(-1, 1)


def with_actions(env, tensordict, actions):
    return tensordict.update(actions.select(*env.action_keys))


def random_actions(env, steps, seed=0):
    """`[steps, rows]` actions from the specs, with no help from the kernel."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return env.full_action_spec.rand((steps,))


def reacting(env):
    """A policy whose action depends on every bit of its own observation, and on nothing else."""
    spec = env.full_action_spec
    heads = {key if isinstance(key, tuple) else (key,): spec[key] for key in env.action_keys}

    def policy(tensordict):
        for key, head in heads.items():
            own = tensordict[key[0]] if key[:-1] else tensordict
            words = own["observation"].flatten(own.ndim).float().contiguous().view(torch.int32)
            places = torch.arange(1, words.shape[-1] + 1, device=words.device)
            bits = (words * places).sum(-1) % 1009
            bits = bits.view(*bits.shape, *[1] * (head.ndim - bits.ndim)).expand(head.shape)
            if head.dtype.is_floating_point:
                tensordict[key] = (bits - 504) / torch.tensor(256, dtype=torch.float32)
            else:
                tensordict[key] = bits % (head.nvec if hasattr(head, "nvec") else head.n)
        return tensordict

    return policy


def manual(env, steps, policy=None, start=None):
    """The batch that `step` and masked `reset` give, one call at a time."""
    tensordict, taken = env.reset() if start is None else start, []
    for _ in range(steps):
        taken.append(env.step((policy or env.rand_action)(tensordict)).clone())
        tensordict = step_mdp(tensordict, reward_keys=env.reward_keys, action_keys=env.action_keys)
        if tensordict["done"].any():
            tensordict = env.reset(tensordict.clone().set("_reset", tensordict["done"]))
    return torch.stack(taken, 1)


def stock_rollout(env, *args, **options):
    return EnvBase.rollout(env, *args, **options)


def playing(env, actions):
    """A policy that plays `[steps, rows]` actions back."""
    items = iter(actions)
    return lambda tensordict: with_actions(env, tensordict, next(items))


def stagger(env):
    """Resets, leaving the rows at different points of their episodes. Returns the view."""
    tensordict = env.reset()
    rows = torch.arange(env.num_envs, device=env.device) + env.env_offset
    for step in range(2):
        env.step(env.rand_action(tensordict.copy()).set("_step", rows % 3 > step))
    done = env.set_state(env.get_state())["done"]
    env.reset(TensorDict(_reset=done, batch_size=env.batch_size))
    return env.set_state(env.get_state())


def collect(collector):
    return torch.cat([batch.clone() for batch in collector], -1)


def future(env, steps=9):
    """The random rollout from where the environment is now."""
    start = env.set_state(env.get_state())
    return env.rollout(steps, auto_reset=False, tensordict=start, **NONSTOP)
