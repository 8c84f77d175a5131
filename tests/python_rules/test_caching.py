"""An edit always rebuilds, nothing else does, and environments travel to other processes."""

import os
import pickle
import subprocess
import sys
import types
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest

import torchrl_warp as tw
from examples.inventory import Inventory
from examples.maze import Maze
from torchrl_warp.kernels.layout import Layout
from torchrl_warp.python_rules.source import rules_source

CELL = """
import dataclasses, math, types
import numba, numpy as np, torch, torchrl_warp as tw

GOALS = [torch.tensor([23.0])]
GAIN, TABLE, STEPS, UNUSED = 2.0, np.zeros(2000), [1, 2], 5
@dataclasses.dataclass
class Settings:
    drag: float = 0.5
    inner: object = None
SETTINGS = Settings(inner=types.SimpleNamespace(deep=3))
def read(settings):
    return settings.inner.deep
def with_scale(scale):
    return lambda x, shift=1, *, power=2: scale * x**power + shift
scaled, wave = with_scale(7), math.sin
@numba.njit
def jitted(x):
    return x + 11

class Base(tw.Rules):
    LIMIT = 13
    def helper(self):
        return self.LIMIT + shared.value + shared.function(1)
class Rules(Base):
    def reset(self): pass
    def step(self):
        self.reward = GAIN * self.clock + TABLE[1000] + STEPS[0] + SETTINGS.drag + read(SETTINGS)
        self.reward += scaled(2) + wave(1) + jitted(1) + self.helper() + GOALS[0][0]
    def observe(self): pass
"""
MODULE = "value = 17\ndef function(x): return x * 19"
DECLARATION = tw.Declaration(
    state={"flag": tw.Field((), int)}, observation=tw.Field(1), action=tw.Discrete(2)
)


def run_cell(old="", new="", file="<cell>"):
    assert old in CELL + MODULE
    shared = types.ModuleType("shared")
    exec(MODULE.replace(old, new), vars(shared))
    names = {"shared": shared, "__name__": "__main__"}
    exec(compile(CELL.replace(old, new), file, "exec"), names)
    return names


def source(names):
    return rules_source(names["Rules"], Layout(DECLARATION, (), False)).text


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("= 2.0,", "= 2.5,"),
        ("np.zeros(2000)", "np.eye(2000)[1000]"),
        ("[1, 2]", "[3, 2]"),
        ("= 0.5", "= 0.6"),
        ("deep=3", "deep=4"),
        ("with_scale(7)", "with_scale(8)"),
        ("shift=1", "shift=2"),
        ("power=2", "power=3"),
        ("math.sin", "math.cos"),
        ("math.sin", "tw.math.exp"),
        ("x + 11", "x - 11"),
        ("= 13", "= 14"),
        ("= 17", "= 18"),
        ("* 19", "* 20"),
        ("[23.0]", "[24.0]"),
    ],
)
def test_edit_changes_the_key(old, new):
    assert source(run_cell(old, new)) != source(run_cell())


def test_other_changes_keep_the_key():
    assert source(run_cell("], 5", "], 6")) == source(run_cell())
    assert source(run_cell(file="/here/a.py")) == source(run_cell(file="/there/a.py"))


def test_an_environment_keeps_the_rules_that_it_was_made_with():
    names = run_cell()
    members = {"Rules": names["Rules"], "declare": lambda self: DECLARATION}
    env = type("Changing", (tw.PythonEnv,), members)(device="cpu")
    expected = 2 + 1 + 0.5 + 3 + 29 + np.sin(1) + 12 + 13 + 17 + 19 + 23
    names["GAIN"] = 3.0
    batch = env.rollout(1, tw.MLPActor(env, hidden=(3,)))  # a second kernel
    assert batch["next", "reward"].item() == pytest.approx(expected)


def test_edited_header_is_rebuilt(tmp_path):
    header = tmp_path / "rules.h"
    kind = type("Edited", (tw.Env,), {"header": header, "declare": lambda self: DECLARATION})
    others = "TW_FN void reset() {} TW_FN void observe() {}"
    header.write_text(
        f'#include "prize.h"\nstruct Rules : tw::Row {{ {others} '
        "TW_FN void step() { reward = kPrize; } };"
    )
    for prize in (1, 2):
        (tmp_path / "prize.h").write_text(f"constexpr float kPrize = {prize};")
        assert kind(device="cpu").rollout(1)["next", "reward"].item() == prize


WORKER = """
import pickle, sys
envs = [*pickle.load(sys.stdin.buffer), pickle.load(sys.stdin.buffer)]
results = [env.rollout(5, break_when_any_done=False)["next", "reward"].tolist() for env in envs]
pickle.dump((results, "numba" in sys.modules), sys.stdout.buffer)
"""
NOTEBOOK = """
import torchrl_warp as tw
SCALE = 3
class Walk(tw.PythonEnv):
    def declare(self):
        state = {"x": tw.Field()}
        return tw.Declaration(state=state, observation=tw.Field(1), action=tw.Discrete(2))
    class Rules(tw.Rules):
        def reset(self): pass
        def step(self): self.reward = SCALE * tw.math.sin(self.random().normal())
        def observe(self): pass
"""


def test_another_process_continues_from_the_cache():
    """The notebook's is pickled as multiprocessing does it for a worker."""
    names = {"__name__": "__main__"}
    exec(NOTEBOOK, names)
    envs = [kind(3, device="cpu", seed=0) for kind in (Inventory, Maze, names["Walk"])]
    worker = subprocess.run(
        [sys.executable, "-c", WORKER],
        input=pickle.dumps(envs[:2]) + ForkingPickler.dumps(envs[2]),
        stdout=subprocess.PIPE,
        env=os.environ | {"CXX": "no-such-compiler", "PYTHONPATH": os.pathsep.join(sys.path)},
        check=True,
    )
    results, imported_numba = pickle.loads(worker.stdout)
    for env, result in zip(envs, results, strict=True):
        assert env.rollout(5, break_when_any_done=False)["next", "reward"].tolist() == result
    assert not imported_numba
