"""The command shows where a reference, or an uncompiled rule, has raised."""

import math

from torchrl_warp.__main__ import main
from torchrl_warp.envs import Pendulum


def test_an_exception_in_the_reference_keeps_its_place(monkeypatch, capsys):
    def step(self):
        self.reward = math.sqrt(-1)

    monkeypatch.setattr(Pendulum.reference, "step", step)
    assert main(["check", "Pendulum"]) == 1
    printed = capsys.readouterr().err
    assert f'"{__file__}", line {step.__code__.co_firstlineno + 1}, in step' in printed
    assert "in the reference's step(), for row 0 at clock 1" in printed
