"""Compiled Python computes what Python does, and what the same rules in C++ do."""

import dataclasses
import enum
import math
from typing import NamedTuple

import numba
import numpy as np
import pytest
import torch
from cuda_emulation import assert_compiles

import torchrl_warp as tw


class Kind(enum.IntEnum):
    SMALL = 1
    LARGE = 4


class Point(NamedTuple):
    x: float
    y: float


@dataclasses.dataclass(frozen=True)
class Settings:
    gain: float = 1.5


ORIGIN, SETTINGS, GRID, STEPS = Point(0.5, -2.0), Settings(), np.arange(6).reshape(2, 3), [3, 1, 2]


def scaled(x, factor=2, *, shift=0.25):
    return x * factor + shift


@numba.njit
def already_jitted(x):
    return x + 1


def first_above(values, limit):
    for index, value in enumerate(values):
        if value > limit:
            return index
    return -1


class Calculator(tw.PythonEnv):
    def declare(self):
        state = {"x": tw.Field(), "n": tw.Field((), int), "history": tw.Field(4)}
        state |= {"flags": tw.Field(3, bool), "pairs": tw.Field((2, 2), int)}
        names = {"ints": 20, "floats": 20, "arrays": 16, "outside": 11}
        return tw.Declaration(
            state=state,
            observation={name: tw.Field(size) for name, size in names.items()},
            action=tw.Continuous(-3, 3),
            constants={"rich": False, "half": 0.5},
        )

    class Rules(tw.Rules):
        OFFSETS = (0, 0.5, -1)

        @property
        def doubled(self):
            return 2 * self.state.x

        @staticmethod
        def negated(x):
            return -x

        def reset(self):
            self.state.history[:] = 1

        def step(self):
            s = self.state
            s.x, s.n = self.action[0], self.random().integer(19) - 9
            s.history[1:] = s.history[:-1]
            s.history[0] = s.x
            s.flags[s.n % 3] = not s.flags[s.n % 3]
            s.pairs[s.n & 1, :] = [s.n, self.clock]
            if self.constants.rich:
                s.absent = 1

        def observe(self):
            s = self.state
            x, n, count = s.x, s.n, 0
            while count * count < abs(n):
                count += 1
            self.ints[:5] = n // 4, n % 4, n % -4, n**2, 2 ** abs(n)
            self.ints[5:10] = n >> 1, n << 2, n ^ 5, ~n, count
            self.ints[10:15] = int(x), round(x), math.floor(x), math.ceil(x), divmod(n, 3)[1]
            self.ints[15:] = (
                n in (1, 2),
                n not in {3, 4},
                -3 < n <= 3,
                (n, 1) == (2, 1),
                min(n, 1, 3),
            )
            self.floats[:7] = n / 4, x % 0.75, x // 0.75, x**3, (x + 4) ** -2, abs(x) ** 0.5, 2**x
            self.floats[7:12] = max(x, 0), np.clip(x, -1, 1), np.sign(x), np.floor(x), np.ceil(x)
            self.floats[12:16] = math.radians(x), math.degrees(x), math.isnan(x), np.isfinite(x)
            self.floats[16:] = math.copysign(2, x), np.square(x), float(n), min(x, float("inf"))

            history = s.history
            self.arrays[:5] = (
                history.sum(),
                history.min(),
                max(history),
                s.flags.any(),
                all(s.flags),
            )
            self.arrays[5:9] = s.pairs.sum(), history[-1], history[n % 4 - 4], s.pairs.shape[1]
            self.arrays[9] = first_above(history, 0.5)
            for value, flag in zip(history[:3], s.flags):  # noqa: B905
                self.arrays[10] += value * flag
            self.arrays[11:13] = s.pairs[0] if n > 0 else GRID[1, 1:]
            self.arrays[13], self.arrays[14] = s.pairs[1]
            for line in s.pairs:
                self.arrays[15] += line[0]

            self.outside[:4] = Kind.LARGE, ORIGIN.y, SETTINGS.gain, self.constants.half
            self.outside[4:7] = STEPS[n % 3], self.OFFSETS[n % 3], already_jitted(x)
            self.outside[7:] = scaled(x), scaled(n, shift=x), self.doubled, self.negated(x)


def test_compiled_rules_agree_with_python():
    batch = Calculator(33, device="cpu", seed=0).rollout(60)
    for row in (0, 32):
        one = Calculator.uncompiled(seed=0, row=row)
        one.reset()
        for frame in batch[row]:
            one.step(frame["action"])
            for name in ("ints", "floats", "arrays", "outside"):
                got, wanted = frame["next", name], getattr(one, name)
                np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6, err_msg=name)


TWIN = """
struct Rules : tw::Row {
  TW_FN void reset() {}
  TW_FN void step() {}
  TW_FN void observe() {
    const float x = state.x;
    tw::Random draw = random(7);
    const float values[] = {tw::sin(x), tw::cos(x), tw::exp(x), tw::tanh(x), tw::log(tw::abs(x)),
        tw::wrap_angle(x), tw::sqrt(tw::abs(x)), x * 0.1f + x / 3, draw.uniform(),
        draw.uniform(-0.3f, x), float(draw.integer(1000)), draw.normal(), float(draw.bits() >> 9)};
    for (int i = 0; i < 13; ++i) shared[i] = values[i];
  }
};
"""
OTHERS = {
    "tan": (lambda x, y: np.tan(x / 8), 3e-7),
    "atan": (lambda x, y: np.arctan(x), 4e-7),
    "atan2": (lambda x, y: np.arctan2(y, x), 4e-7),
    "asin": (lambda x, y: np.arcsin(x / 8), 4e-7),
    "acos": (lambda x, y: np.arccos(x / 8), 4e-7),
    "hypot": (np.hypot, 3e-7),
    "log2": (lambda x, y: np.log2(abs(x)), 1e-7),
    "log10": (lambda x, y: np.log10(abs(x)), 1e-7),
    "pow": (lambda x, y: abs(x) ** (y / 8), 1e-7),
    "log1p": (lambda x, y: np.log1p(abs(x)), 5e-7),
    "logaddexp": (np.logaddexp, 5e-7),
    "pow of a negative": (lambda x, y: x ** np.rint(y / 4), 1e-7),
}


class Maths(tw.PythonEnv):
    allow_nan = tw.Parameter(0)

    def declare(self):
        return tw.Declaration(
            state={"x": tw.Field(), "y": tw.Field()},
            observation={
                "shared": tw.Field(13),
                "others": tw.Field(len(OTHERS)),
                "exact": tw.Field(6),
            },
            action=tw.Discrete(2),
        )

    class Rules(tw.Rules):
        def reset(self):
            pass

        step = reset

        def observe(self):
            x, y, m, draw = self.state.x, self.state.y, tw.math, self.random(stream=7)
            self.shared[:5] = m.sin(x), m.cos(x), m.exp(x), m.tanh(x), m.log(abs(x))
            self.shared[5:9] = m.wrap_angle(x), m.sqrt(abs(x)), x * 0.1 + x / 3, draw.uniform()
            self.shared[9:12] = draw.uniform(-0.3, x), draw.integer(1000), draw.normal()
            self.shared[12] = draw.bits() >> 9
            self.others[:4] = m.tan(x / 8), m.atan(x), m.atan2(y, x), m.asin(x / 8)
            self.others[4:8] = m.acos(x / 8), m.hypot(x, y), m.log2(abs(x)), m.log10(abs(x))
            self.others[8:11] = m.pow(abs(x), y / 8), m.log1p(abs(x)), m.logaddexp(x, y)
            self.others[11] = m.pow(x, m.rint(y / 4))
            if self.params.allow_nan:
                self.exact[:4] = m.pow(x, y), m.log2(x), m.log10(x), math.log(x, 3)
                self.exact[4:] = divmod(x, y) if y else (0, 0)


def points(reach):
    x, y = (torch.rand(2, 5000, generator=torch.Generator().manual_seed(0)) * 2 - 1) * reach
    return {"x": x, "y": y}


@pytest.mark.parametrize("reach", [1e-40, 1, 10, 1e4, 1e30])
def test_maths_and_draws_have_the_bits_of_cpp(tmp_path, device, reach):
    (tmp_path / "twin.h").write_text(TWIN)
    twin = type("Twin", (tw.Env,), {"header": tmp_path / "twin.h", "declare": Maths.declare})
    ours, theirs = (
        kind(5000, device=where, seed=1).set_state(points(reach))["shared"].cpu()
        for kind, where in ((Maths, device), (twin, "cpu"))
    )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=reach > 1e5)


@pytest.mark.parametrize("name", OTHERS)
def test_further_maths_is_accurate(device, name):
    state, (exact, tolerance) = points(8), OTHERS[name]
    got = Maths(5000, device=device).set_state(state)["others"][:, list(OTHERS).index(name)]
    wanted = exact(*(values.double().numpy() for values in state.values()))
    assert (abs(got.cpu().numpy() - wanted) <= tolerance * np.maximum(abs(wanted), 1)).all()


def test_uncompiled_maths_agrees():
    pool = {name: values[:50] for name, values in points(8).items()}
    tw.check_consistency(Maths, {"points": {"reset_pool": pool, "episode_length": 1}}, num_envs=20)


def evaluated(device, pairs):
    x, y = np.array(list(pairs), np.float32).T
    env = Maths(len(x), device=device, allow_nan=1)
    for name, values in ("x", x), ("y", y):  # set_state would refuse infinities
        env.engine.store.write(("state", name), torch.from_numpy(values.copy()).to(device))
    leaves = zip(env.engine.layout.view, env.engine.observe(), strict=True)
    return x.astype(float), y.astype(float), {k.key[0]: v.cpu().numpy() for k, v in leaves}


def test_powers_and_logarithms_are_exact(device):
    whole = [(x, y) for x in range(-300, 301) for y in range(25) if abs(x**y) <= 2**24]
    roots = [(x**n, 1 / n) for x in range(1, 64) for n in (2, 4)]
    twos = [(2, n) for n in range(-149, 128)]
    x, y, got = evaluated(device, whole + roots + twos)
    assert (got["exact"][:, 0] == x**y).all()
    for column, base, powers in (1, 2, range(-149, 128)), (2, 10, range(11)), (3, 3, range(16)):
        got = evaluated(device, ((float(base) ** n, 1) for n in powers))[2]
        assert got["exact"][:, column].tolist() == list(powers)


def test_maths_at_the_edges(device):
    edges = 0.0, -0.0, 1, -1, 0.5, -2, 3, -2.5, 1e-42, 3e38, -1e20, math.inf, -math.inf, math.nan
    pairs = [(x, y) for x in edges for y in edges if not (x == 0 and y < 0)]
    x, y, got = evaluated(device, pairs)
    with np.errstate(all="ignore"):
        wanted = np.float32([np.power(x, y), np.log2(x), np.log10(x)])
        np.testing.assert_array_equal(got["exact"][:, :3], wanted.T)
        divided = np.float32(np.divmod(x, y)).T
        np.testing.assert_array_equal(got["exact"][y != 0, 4:], divided[y != 0])
    angles = np.isfinite(x) | np.isfinite(y)
    np.testing.assert_allclose(got["others"][angles, 2], np.arctan2(y, x)[angles], atol=4e-7)


@pytest.mark.slow
def test_maths_is_exact_on_a_gpu():
    assert_compiles(Maths(device="cpu"))
