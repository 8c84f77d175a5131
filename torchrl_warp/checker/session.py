"""Takes scenarios through every check, and sums up what they have shown."""

import contextlib
import inspect
from collections.abc import Iterable, Iterator

import torch
from tensordict import TensorDictBase

from torchrl_warp.checker import (
    against_original,
    against_reference,
    bounds,
    determinism,
    postprocs,
    routes,
    trace,
)
from torchrl_warp.checker.coverage import Coverage
from torchrl_warp.checker.players import Explorer, Player, policy_player
from torchrl_warp.checker.report import Report, ScenarioReport
from torchrl_warp.checker.scenario import Scenario
from torchrl_warp.checker.trace import Trace
from torchrl_warp.checker.verdict import Judge
from torchrl_warp.env.base import Env
from torchrl_warp.kernels.layout import FLAGS
from torchrl_warp.python_rules.env import PythonEnv
from torchrl_warp.python_rules.uncompiled import as_reference

_REFERENCE, _ORIGINAL = "reference against kernel", "original against kernel"
_STARTS, _COUNTERS, _DEVICES = "the original's starts", "clock and counters", "CPU against CUDA"
_ALWAYS = ("determinism", "routes", "states and masks", "postprocs")


class Session:
    """With an original, a line counts as reached only by a step that was compared with it."""

    def __init__(
        self, env_class: type[Env], devices: Iterable[torch.device], has_original: bool = False
    ) -> None:
        self._class, self._devices, self._has_original = env_class, devices, has_original
        self._reports: dict[str, ScenarioReport] = {}
        self._refusals: dict[str, str | None] = {}  # of the scenarios that have an original
        self._coverage = Coverage([env_class, env_class.reference or env_class])
        # Python rules are the lines to reach, even where a reference of their own is the judge.
        self._rules_beside_reference = None
        if issubclass(env_class, PythonEnv) and inspect.isclass(
            inspect.getattr_static(env_class, "reference")
        ):
            self._rules_beside_reference = as_reference(env_class.Rules)

    def check(self, scenario: Scenario) -> None:
        first, errors, devices = None, [], []
        for device in self._devices:
            devices.append(str(device))
            env = scenario.make(device)
            judge = Judge(scenario, env, _COUNTERS if env.reference is None else _REFERENCE)
            errors.append(self._check_opening(judge))
            env = judge.new_env()
            with _seeded(scenario):
                run = (
                    trace.repeat(env, first)
                    if first
                    else trace.explore(env, _player(scenario, env), scenario.num_episodes)
                )
            expected, error = self._check_rules(judge, run)
            errors.append(error)
            if first:
                judge.of(_DEVICES, run).require_equal(run.with_states(), first.with_states())
            elif scenario.original is not None:
                errors.append(self._check_original(judge))
            first = first or run
            determinism.check_determinism(judge, run)
            collected = routes.check_routes(judge, run)
            determinism.check_restoring(judge, run)
            postprocs.check_postprocs(judge, collected, expected)

        assert first is not None
        ended, terminated, truncated = (int(first.frames["next", flag].sum()) for flag in FLAGS)
        has_judge = env.reference is not None or self._refusals.get(scenario.name, "") is None
        largest = max(errors) if has_judge else None
        self._reports[scenario.name] = ScenarioReport(
            tuple(devices), env.num_envs, first.steps, ended, terminated, truncated, largest
        )

    def _check_opening(self, judge: Judge) -> float:
        """The first reset, and the steps that later runs take unseen. Returns the largest error."""
        at_reset = against_reference.check_first_reset(
            judge.of(f"{judge.check}, at the first reset")
        )
        opening = trace.opening(judge.new_env())
        _, error = self._check_rules(judge.of(f"{judge.check}, from the first reset"), opening)
        return max(at_reset, error)

    def _check_rules(self, judge: Judge, run: Trace) -> tuple[TensorDictBase, float]:
        counts, apart = not self._has_original, self._rules_beside_reference
        with self._coverage.following() if counts and not apart else contextlib.nullcontext():
            result = against_reference.check_steps(judge.of(judge.check, run), run)
        if counts and apart:
            self._follow(judge, run)
        bounds.check_bounds(judge, run)
        return result

    def _follow(self, judge: Judge, run: Trace) -> None:
        """Notes the lines that `run` has reached, and compares nothing."""
        with self._coverage.following():
            against_reference.expected_steps(judge.env, run, self._rules_beside_reference)

    def _check_original(self, judge: Judge) -> float:
        scenario, env = judge.scenario, judge.new_env()
        assert scenario.original is not None
        refusal = self._refusals[scenario.name] = scenario.original.refusal(env, scenario.config)
        if refusal:
            return 0
        games = [scenario.original(env, scenario.config, row) for row in range(env.num_envs)]
        with _seeded(scenario):
            player = _player(scenario, env, games[0].takes_masked_actions)
            run, error = against_original.check_steps(
                Judge(scenario, env, _ORIGINAL), games, player
            )
        against_original.check_starts(Judge(scenario, env, _STARTS), games)
        if self._class.reference is not None:
            self._follow(judge, run)
        return error

    def report(self, seed: int) -> Report:
        name, scenarios, skipped = self._class.__name__, self._reports.values(), {}
        if self._class.reference is None:
            skipped[_REFERENCE] = f"{name} has no reference"
        refused = {f"the original in {n!r}": why for n, why in self._refusals.items() if why}
        if refused and len(refused) == len(self._refusals):
            raise ValueError(f"no scenario can be compared with the original: {refused}")
        skipped |= refused
        if len({torch.device(d).type for each in scenarios for d in each.devices}) < 2:
            has_gpu = torch.cuda.is_available()
            skipped[_DEVICES] = "`devices` has one kind" if has_gpu else "there is no GPU"
        if not any(each.terminated for each in scenarios):
            skipped["termination"] = "no episode terminated"
        unreached = None if self._class.reference is None else self._coverage.unreached()
        ported = (_ORIGINAL, _STARTS) if self._has_original else ()
        every = (_REFERENCE, *ported, _COUNTERS, _DEVICES, *_ALWAYS)
        compared = tuple(check for check in every if check not in skipped)
        return Report(name, seed, self._reports, compared, skipped, unreached)


def _player(scenario: Scenario, env: Env, masked_actions: bool = True) -> Player:
    if scenario.policy is None:
        return Explorer(env, masked_actions)
    return policy_player(scenario.policy, env)


@contextlib.contextmanager
def _seeded(scenario: Scenario) -> Iterator[None]:
    """Makes a policy's draws repeatable, and leaves the caller's generators as they were."""
    has_policy = scenario.policy is not None
    with torch.random.fork_rng(range(torch.cuda.device_count()), enabled=has_policy):
        if has_policy:
            torch.manual_seed(scenario.seed)
        yield
