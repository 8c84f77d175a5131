"""Ctrl-C, and a policy that raises."""

import copy
import inspect
import itertools
import os
import signal
import sys
import threading

import pytest
from contract.support import NONSTOP, assert_same, future, reacting
from torchrl.collectors import Collector
from torchrl.envs import StepCounter

import torchrl_warp as tw

LONGEST = 2**31 - 2


def interrupt(work, delay):
    """Sends this process a real SIGINT during `work`, which must end it."""
    timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT))

    def run():
        timer.start()
        work()

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run()
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)


def assert_usable(env):
    """Its state is valid, and decides its future as it would a new environment's."""
    twin = type(env)(env.num_envs, device=env.device)
    twin.load_state_dict(env.state_dict())
    assert_same(future(env), future(twin))


def test_ctrl_c_ends_a_rollout_inside_the_kernel_early(device):
    env, steps = tw.make("Pendulum", device=device, episode_length=LONGEST), 30_000_000
    interrupt(lambda: env.rollout(steps, **NONSTOP), 0.1)
    assert env.get_state()["episode", "clock"].item() < steps // 2
    assert_usable(env)


def test_ctrl_c_ends_the_search_for_the_first_done(device):
    env = tw.make("Pendulum", 64, device=device, episode_length=LONGEST)
    interrupt(lambda: env.rollout(10**8), 0.1)
    assert not env.get_state()["episode", "clock"].any()
    assert_usable(env)


def interrupt_at_call(number, work):
    """Raises on entering one of the package's functions, which is where Python handles signals."""
    calls = itertools.count()

    def profile(frame, event, _):
        is_ours = frame.f_globals.get("__name__", "").startswith("torchrl_warp")
        is_generator = frame.f_code.co_flags & inspect.CO_GENERATOR  # may be closing, unheard
        if event == "call" and is_ours and not is_generator and next(calls) == number:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


@pytest.mark.parametrize("path", ["in_kernel", "stepwise", "transformed"])
def test_collection_goes_on_wherever_ctrl_c_falls(path, device):
    env = tw.make("Pendulum", 3, device=device, seed=0, episode_length=3)
    outer = env.append_transform(StepCounter()) if path == "transformed" else env
    policy = None if path == "in_kernel" else reacting(env)
    collector = tw.Collector(outer, policy, frames_per_batch=6)
    number = 0
    while interrupt_at_call(number, lambda: next(iter(collector))):
        view = copy.deepcopy(env).stepper.observe()
        first = next(iter(collector))[:, 0].select(*view.keys(True, True))
        playing = ~view["done"].squeeze(-1)
        assert_same(first[playing], view[playing])
        assert not first["done"].any()
        number += 1
    assert number > 20
    assert_usable(env)


ROUTES = {
    "rollout": lambda env, policy: env.rollout(20, policy, **NONSTOP),
    "rollout_until_done": lambda env, policy: env.rollout(20, policy),
    "collector": lambda env, policy: next(iter(tw.Collector(env, policy, frames_per_batch=60))),
    "stock_collector": lambda env, policy: next(iter(Collector(env, policy, frames_per_batch=60))),
}


@pytest.mark.parametrize("route", ROUTES)
def test_error_in_the_policy_reaches_the_caller(route, device):
    env = tw.make("Pendulum", 3, device=device, seed=0)
    act = reacting(env)

    def policy(tensordict):
        if env.get_state()["episode", "clock"][0] == 7:
            raise ZeroDivisionError("in the policy")
        return act(tensordict)

    with pytest.raises(ZeroDivisionError, match="in the policy"):
        ROUTES[route](env, policy)
    assert env.get_state()["episode", "clock"].tolist() == [7] * 3
    assert_usable(env)
    assert ROUTES[route](env, act).shape == (3, 20)
