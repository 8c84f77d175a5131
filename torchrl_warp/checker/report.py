"""What a check that passed has compared."""

from dataclasses import dataclass

from torchrl_warp.checker.coverage import Line


@dataclass(frozen=True)
class ScenarioReport:
    """`steps` were taken by each of `num_envs` rows on each device.

    An episode can count as both `terminated` and `truncated`. `largest_error` is absolute, over
    states, observations and rewards; it is None with neither a reference nor an original.
    """

    devices: tuple[str, ...]
    num_envs: int
    steps: int
    episodes: int
    terminated: int
    truncated: int
    largest_error: float | None

    def __str__(self) -> str:
        error = "" if self.largest_error is None else f", largest error {self.largest_error:.2g}"
        return (
            f"{self.num_envs} rows x {self.steps} steps on {' and '.join(self.devices)}, "
            f"{self.episodes} episodes ended ({self.terminated} terminated, "
            f"{self.truncated} truncated){error}"
        )


@dataclass(frozen=True)
class Report:
    """`compared` names the checks that ran; `skipped` says which could not, and why.

    `unreached` has the lines of the Python rules, or else of the reference, that no step ran.
    """

    env: str
    seed: int
    scenarios: dict[str, ScenarioReport]
    compared: tuple[str, ...]
    skipped: dict[str, str]
    unreached: tuple[Line, ...] | None

    def __str__(self) -> str:
        lines = [f"{self.env} is consistent (seed {self.seed})"]
        lines += [f"{name}: {scenario}" for name, scenario in self.scenarios.items()]
        lines.append(f"compared: {', '.join(self.compared)}")
        lines += [f"not compared: {check}, as {reason}" for check, reason in self.skipped.items()]
        if self.unreached:
            lines += ["no step reached, so nothing has checked:"]
            lines += [f"  {line}" for line in self.unreached]
        elif self.unreached is not None:
            lines.append("every line of the rules was reached")
        return "\n  ".join(lines)
