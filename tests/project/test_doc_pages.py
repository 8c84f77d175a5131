"""The Python on these pages runs as it is printed."""

import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize(
    "page",
    [
        *(
            "adapters",
            "checking",
            "collecting",
            "environments",
            "envs/board_games",
            "envs/classic_control",
        ),
        *("envs/minatar", "envs/mpe"),
        *("parameters", "policies", "postprocs", "rendering", "transforms"),
    ],
)
def test_snippets_run(page, tmp_path, monkeypatch):
    text = (DOCS / f"{page}.md").read_text()
    if "stable_baselines3" in text:
        pytest.importorskip("stable_baselines3")
    monkeypatch.chdir(tmp_path)
    snippets = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert snippets
    exec("\n".join(snippets), {})
