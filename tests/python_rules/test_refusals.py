"""Rules that cannot work are refused before anything runs, at the user's line."""

import inspect
import math
import random

import numpy as np
import pytest
import torch

import torchrl_warp as tw

SINGLE = tw.Declaration(
    state={"x": tw.Field(), "count": tw.Field((), int), "grid": tw.Field((2, 3))},
    observation=tw.Field(2),
    action=tw.Discrete(2),
    tables={"prices": [1.0, 2.0]},
    constants={"size": 2},
)
GROUPS = tw.Declaration(
    state={"x": tw.Field()}, groups={"a": tw.Group(2, tw.Field(1), tw.Discrete(2))}
)


def idle(self):
    pass


def make(declaration=SINGLE, **rules):
    rules = type("Rules", (tw.Rules,), {"reset": idle, "step": idle, "observe": idle} | rules)
    members = {"Rules": rules, "declare": lambda self: declaration, "mass": tw.Parameter(1.0)}
    return type("Broken", (tw.PythonEnv,), members)(device="cpu")


def written(line):
    """A rule as `python -c` or a notebook has it: with no file. `line` is its third."""

    def forever(n):
        return forever(n)

    names = {"np": np, "math": math, "random": random, "forever": forever, "TABLE": np.ones(2)}
    names["torch"] = torch
    exec(compile(f"def rule(self):\n    unused = 0\n    {line}", "<cell>", "exec"), names)
    return names["rule"]


@pytest.mark.parametrize(
    ("rule", "line", "message"),
    [
        ("step", "self.state.cuont = 1", "self.state has no 'cuont'; did you mean 'count'"),
        ("step", "self.reward = self.params.gravity", "self.params has no 'gravity'; it has mass"),
        ("step", "self.reward = self.constants.n", "self.constants has no 'n'; it has size"),
        ("step", "self.rewrad = 1", "did you mean 'reward'"),
        ("step", "self.memory = 1", "must be declared as state"),
        ("step", "self.params.mass = 2", "self.params.mass cannot be written"),
        ("step", "self.tables.prices[0] = 2", "self.tables.prices cannot be written"),
        ("step", "self.constants.size = 3", "self.constants.size cannot be written"),
        ("step", "self.clock = 0", "self.clock cannot be written"),
        ("step", "TABLE[0] = 0", "TABLE cannot be written"),
        ("observe", "self.state.x = 1", "observe may only read it"),
        ("reset", "self.terminated = True", "reset may only read it"),
        ("observe", "self.observation[0] = self.action", "self.action exists only in step"),
        ("step", "self.observation[0] = 1", "self.observation exists only in observe"),
        ("observe", "self.observation[2] = 1", "index 2 is out of range for self.observation"),
        ("step", "self.state.grid[0, self.constants.size + 1] = 1", "index 3 is out of range"),
        ("step", "self.state.grid[0, 0, 0] = 1", "cannot take 3 indices"),
        ("step", "self.state.grid[self.state.x] = 1", "must be an int, not float"),
        ("step", "self.state.grid[[0, -1]] = 1", "not lists or arrays"),
        ("step", "x = self.state.grid[: self.action] + 1", "not a slice of varying length"),
        ("step", "self.state.grid[:] = 1, 2", "tuple of 2 does not fit"),
        ("step", "self.reward = len({self.action, 1})", "a set, which only serves `in`"),
        ("step", "self.reward = self.action is self.clock", "`is` compares only with None"),
        ("step", "self.reward = ~self.terminated", "of a bool is ambiguous"),
        ("step", "self.reward = ~np.ones(2, bool)[0]", "of a bool is ambiguous"),
        ("step", "a = np.ones(2, bool); self.reward = a[0] + a[1]", "bools is ambiguous"),
        ("step", "for n in (unused + j for j in range(3)): unused = n", "the loop over it changes"),
        ("step", "self.state.grid[self.state.grid[0] > 0] = 1", r"mask of shape \(3,\) does not"),
        ("step", "self.reward = pow(self.clock, 2, 3)", r"pow\(\): too many"),
        ("step", "xs = [1, 2]; xs[0] = 3", "only arrays can be written"),
        ("step", "xs = [1]; xs.append(2)", "cannot use 'append'"),
        ("step", "xs = [n for n in range(3) if n > self.action]", "length of a list must not"),
        ("step", "g = (n for n in range(3)); self.reward = sum(g) + sum(g)", "only once"),
        ("step", "self.reward = np.zeros(self.clock).sum()", "must be made of constants"),
        ("step", "scratch = np.zeros(3, np.uint8)", "holds float, int, bool or np.uint64"),
        ("step", "scratch = np.zeros(10**6)", "too large to be local"),
        ("step", "x = self.state.grid + TABLE", "do not broadcast"),
        ("step", "self.reward = 1 if self.state.grid else 0", r"use any\(\) or all\(\)"),
        ("step", "self.reward = {self.clock: 1}[0]", "keys of a dict must be constant"),
        ("step", "self.reward = float('one')", "could not convert string to float"),
        ("step", "global speed; speed = 1", "no global variables"),
        ("step", "self.reward = f'{self.clock}' == '1'", "cannot compare a string"),
        ("observe", "self.observation[:] = 1, 2, 3", "tuple of 3 does not fit"),
        ("observe", "self.observation = 1, 2", r"write self.observation\[:\] ="),
        ("step", "self.state.count = 0.5", "holds ints, and this is a float"),
        ("step", "self.state.count /= 2", "holds ints, and this is a float"),
        ("step", "self.reward = self.state.grid * 2", "self.reward takes one number"),
        ("step", "self.reward = math.sin(self.state.grid)", "takes numbers, not self.state.grid"),
        ("step", "self.reward = self.terminated + self.terminated", "bools is ambiguous"),
        ("step", "self.reward = random.random()", r"draw from self.random\(\)"),
        ("step", "self.reward = np.random.rand()", r"draw from self.random\(\)"),
        (
            "step",
            "self.reward = self.random().gamma()",
            "it has bits, choice, integer, normal, uniform",
        ),
        ("step", "self.reward = math.erf(1.0)", "math.erf is not available"),
        ("step", "order = np.unique(TABLE)", "numpy.unique is not available"),
        ("step", "self.reward = torch.abs(self.state.x)", "torch.abs is not available"),
        ("step", "self.reward = self.random.uniform()", r"write self.random\(\).uniform"),
        ("step", "self.reward = speed", "'speed' is not defined"),
        ("step", "self.reward = math.atan2(1)", "missing a required argument"),
        ("step", "self.reward = (1, 2) if self.action else 3", "must keep one type"),
    ],
)
def test_refused_at_its_line(rule, line, message):
    with pytest.raises(tw.BuildError, match=message) as caught:
        make(**{rule: written(line)})
    assert 'File "<cell>", line 3, in rule' in str(caught.value)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("forever(1)", "no recursion"),
        ("return 1.0", "step must return nothing"),
        ("try: pass\n    finally: self.reward = 1", "no try"),
        ("self.reward = later\n    later = 1", "'later' is used before it is set"),
    ],
)
def test_refused(line, message):
    with pytest.raises(tw.BuildError, match=message):
        make(step=written(line))


def test_fault_in_a_helper_shows_the_helpers_line():
    def helper(state):
        return state.speed

    def step(self):
        self.reward = helper(self.state)

    with pytest.raises(tw.BuildError) as caught:
        make(step=step)
    line = inspect.getsourcelines(helper)[1] + 1
    assert f'File "{__file__}", line {line}' in str(caught.value)
    assert "\n    return state.speed\ncalled from\n" in str(caught.value)
    assert str(caught.value).endswith("self.reward = helper(self.state)")


def test_agents_cannot_all_write_one_number():
    def step(self, agent):
        self.state.x += 1

    with pytest.raises(tw.BuildError, match="all agents would write it at once"):
        make(GROUPS, step=step)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"observe": None}, "Rules.observe is missing"),
        ({"__init__": idle}, "Rules cannot define __init__"),
        ({"step": 3}, "must be a function or a tuple"),
        ({"step": lambda self, agent, action: None}, r"must take \(self\) or \(self, agent\)"),
        ({"step": lambda self, action: None}, "action is self.action"),
    ],
)
def test_malformed_rules(rules, message):
    with pytest.raises(TypeError, match=message):
        make(**rules)


def test_method_cannot_hide_a_field():
    with pytest.raises(tw.BuildError, match=r"Rules\.reward hides self\.reward"):
        make(reward=idle, step=written("self.state.x = 1"))


def test_class_without_rules():
    with pytest.raises(TypeError, match=r"Empty\.Rules must be a subclass of tw\.Rules"):
        type("Empty", (tw.PythonEnv,), {"declare": lambda self: SINGLE})()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("state.cuont = 1;", "cuont"),
        ("tables->prices[0] = 1;", "read-only|const"),
        ("params.mass = 1;", "read-only|const"),
    ],
)
def test_header_is_refused_at_its_line(tmp_path, line, message):
    header = tmp_path / "my rules.h"
    others = "TW_FN void reset() {}\nTW_FN void observe() {}"
    header.write_text(f"struct Rules : tw::Row {{\n{others}\nTW_FN void step() {{ {line} }}\n}};")
    members = {"header": header, "declare": lambda self: SINGLE, "mass": tw.Parameter(1.0)}
    with pytest.raises(tw.BuildError, match=rf"my rules\.h:4:\d+: error: .*({message})"):
        type("Broken", (tw.Env,), members)(device="cpu")


def test_what_a_header_lacks_comes_first(tmp_path):
    header = tmp_path / "rules.h"
    header.write_text("// Rules: observe()\nstruct Mine { void reset() {} void step() {} };")
    with pytest.raises(tw.BuildError) as caught:
        type("Broken", (tw.Env,), {"header": header, "declare": lambda self: SINGLE})(device="cpu")
    lacking = "`struct Rules : tw::Row`, `TW_FN void observe()`"
    assert str(caught.value).splitlines()[0] == f"{header} must define {lacking}"
