"""The tutorial's files run as they are printed, in an empty folder."""

import re
import runpy
import sys
from pathlib import Path

import pytest
import torch

import torchrl_warp as tw

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
FILES = dict(re.findall(r"this as `(\w+\.py)`.*?```python\n(.*?)```", PAGE, re.DOTALL))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    with torch.random.fork_rng():
        yield tmp_path
    sys.modules.pop("boat", None)


def test_boat_is_checked_and_learns(folder, capsys):
    for name in ("play.py", "train.py"):
        runpy.run_path(str(folder / name))
    printed = capsys.readouterr().out
    assert "Boat is consistent" in printed
    random, trained = map(int, re.findall(r"(\d+)% of episodes", printed))
    assert random < 30
    assert trained > 90


def test_misspelling_gives_the_printed_error(folder):
    (folder / "boat.py").write_text(FILES["boat.py"].replace("position +=", "positon +="))
    with pytest.raises(tw.BuildError) as caught:
        runpy.run_path(str(folder / "play.py"))
    assert f"BuildError: {caught.value}".replace(f"{folder}/", "") in PAGE
