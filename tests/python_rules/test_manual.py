"""The environments in docs/custom-environments.md run as they are printed."""

import re
import runpy
from pathlib import Path

import torchrl_warp as tw

PAGE = (Path(__file__).parents[2] / "docs/custom-environments.md").read_text()


def test_snippets_print_what_they_say(tmp_path, capsys):
    for text, name in re.findall(r"```cpp\n(// (\S+)\n.*?)```", PAGE, re.DOTALL):
        (tmp_path / name).write_text(text)
    names = {}
    for text in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        (tmp_path / "snippet.py").write_text(text)
        names |= runpy.run_path(str(tmp_path / "snippet.py"))
        assert text.rsplit("# ", 1)[1].strip() in capsys.readouterr().out

    race = names["Race"]
    twin = type("Twin", (tw.Env,), {"header": tmp_path / "race.h", "declare": race.declare})
    envs = (each(4, seed=0, episode_length=30) for each in (race, twin))
    python, cpp = (env.rollout(40, break_when_any_done=False) for env in envs)
    assert python["next", "terminated"].any()
    assert (python == cpp).all()
