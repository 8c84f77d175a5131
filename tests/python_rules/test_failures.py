"""What goes wrong while compiled rules run becomes an exception, with its row and line.

PYTEST_DONT_REWRITE: what pytest makes of an `assert` does not compile.
"""

import inspect

import numpy as np
import pytest
import torch

import torchrl_warp as tw


class Fragile(tw.PythonEnv):
    """`fault` picks what goes wrong. `zero` is a zero that the compiler cannot see."""

    fault = tw.Parameter(0)
    zero = tw.Parameter(0)

    def declare(self, size=3):
        state = {"cells": tw.Field(size), "count": tw.Field((), int)}
        state["small"] = tw.Field((), np.int8)
        return tw.Declaration(state=state, observation=tw.Field(1), action=tw.Discrete(2))

    class Rules(tw.Rules):
        def reset(self):
            assert self.params.fault != 20, "no start"

        def step(self):
            fault, zero, state = self.params.fault, int(self.params.zero), self.state
            if fault == 1:
                state.cells[len(state.cells) + zero] = 1
            elif fault == 2:
                self.reward = state.cells[zero - 2**40]
            elif fault == 3:
                self.reward = (1.0, 2.0)[2 + zero]
            elif fault == 4:
                self.reward = 1 / self.params.zero
            elif fault == 5:
                state.count = 1 // zero
            elif fault == 6:
                self.reward = 1.5 % self.params.zero
            elif fault == 7:
                raise ValueError(f"bad at {self.clock}")
            elif fault == 8:
                state.count = int(np.inf + zero)
            elif fault == 9:
                state.count = self.random().integer(zero)
            elif fault == 10:
                state.count = 2**31 + zero
            elif fault == 11:
                state.count = 1 << (zero + 64)
            elif fault == 14:
                self.reward = divmod(1.0, self.params.zero)[0]
            elif fault == 15:
                last = len(state.cells) - 1 + zero
                self.reward = state.cells[last : last + 2].sum()
            elif fault == 16:
                state.small = 128 + zero
            elif fault == 17:
                state.count = self.random().choice(state.cells[:3] > 0)
            elif fault == 18:
                self.reward = int(tw.math.uint64(zero - 1))
            elif fault == 19:
                state.cells[:3][state.cells[:3] > 0] = 1, 2
            if fault != 12:
                bonus = 1.0
            for turn in range(zero if fault == 13 else 3):
                state.count = turn
            self.reward += bonus
            self.reward += turn

        def observe(self):
            if self.params.fault == 21:
                raise NotImplementedError


@pytest.fixture(params=[3, 2000], ids=["lanes", "whole rows"])
def env(request, device):
    return Fragile(70, device=device, seed=0, size=request.param)


def spoil(env, fault, row=41):
    env.fault = fault * (torch.arange(env.num_envs) == row)


def line_of(text):
    lines, first = inspect.getsourcelines(Fragile)
    return first + next(i for i, line in enumerate(lines) if text in line)


@pytest.mark.parametrize(
    ("fault", "message", "text"),
    [
        (1, "IndexError: index out of range for self.state.cells", "len(state.cells) + zero"),
        (2, "IndexError", "2**40"),
        (3, "IndexError: index out of range for a tuple", "(1.0, 2.0)"),
        (4, "ZeroDivisionError", "1 / self"),
        (5, "ZeroDivisionError", "1 // zero"),
        (6, "ZeroDivisionError", "1.5 %"),
        (7, "ValueError: bad at", "raise ValueError"),
        (8, "OverflowError", "np.inf"),
        (9, r"ValueError: integer\(\) needs a count", "integer(zero)"),
        (10, "OverflowError: the value for self.state.count", "2**31"),
        (11, "ValueError: a shift count", "<<"),
        (12, "UnboundLocalError: 'bonus' is used before it is set", "+= bonus"),
        (13, "UnboundLocalError: 'turn'", "+= turn"),
        (14, "ZeroDivisionError", "divmod"),
        (15, "IndexError: the slice leaves self.state.cells", "last + 2"),
        (16, "OverflowError: the value for self.state.small does not fit int8", "128"),
        (17, r"ValueError: choice\(\) needs a mask with a true entry", "choice"),
        (18, "OverflowError: a uint64 with its top bit set", "uint64"),
        (19, "ValueError: the mask does not choose as many", "= 1, 2"),
    ],
)
def test_failure_in_step(env, fault, message, text):
    spoil(env, fault)
    place = rf"\(test_failures.py, line {line_of(text)}, in Fragile.Rules.step\)"
    with pytest.raises(RuntimeError, match=f"the rules failed in row 41: {message}.* {place}"):
        env.rollout(3)
    env.fault = 0
    assert env.rollout(3)["next", "reward"].tolist() == [[[3.0]] * 3] * 70


@pytest.mark.parametrize(("fault", "message"), [(20, "no start"), (21, "NotImplementedError")])
def test_failure_in_reset_or_observe(env, fault, message):
    spoil(env, fault, row=69)
    with pytest.raises(RuntimeError, match=f"row 69: .*{message}"):
        env.reset(), env.get_state()


def test_failure_in_the_constructor(device):
    with pytest.raises(RuntimeError, match="AssertionError: no start"):
        Fragile(device=device, fault=20).get_state()


def test_failure_reaches_a_collector(env):
    spoil(env, 4)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        next(iter(tw.Collector(env, frames_per_batch=140)))


@pytest.mark.parametrize(
    ("fault", "error"),
    [(1, IndexError), (4, FloatingPointError), (7, ValueError), (16, OverflowError)],
)
def test_uncompiled_rules_raise_too(fault, error):
    one = Fragile.uncompiled(fault=fault)
    one.reset()
    with pytest.raises(error):
        one.step(0)


def test_endless_loop_fails():
    class Spinning(Fragile):
        class Rules(Fragile.Rules):
            def step(self):
                while self.state.cells[0] < 1:
                    self.state.cells[0] *= 2

    with pytest.raises(RuntimeError, match=r"a loop has not ended in [\d,]+ turns \(test_failures"):
        Spinning(2, device="cpu", size=2000).rollout(1000)
