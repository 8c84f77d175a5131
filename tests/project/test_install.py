"""The package as users get it: a wheel, an sdist, a git URL or an editable install."""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLE = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
WHERE = "import envs, torchrl_warp; assert envs.MINE; print(torchrl_warp.__file__)"


def run(*command, cwd=None, **variables):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy to build in, so that stale files in the real one neither count nor appear."""
    copy = tmp_path_factory.mktemp("install") / "a checkout"
    litter = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info")
    shutil.copytree(ROOT, copy, symlinks=True, ignore=litter)
    shutil.rmtree(copy / "build", ignore_errors=True)
    return copy


@pytest.fixture(scope="module")
def dist(checkout):
    """An sdist, and the wheel built from it."""
    folder = checkout.parent / "dist"
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, checkout)
    return {"wheel": next(folder.glob("*.whl")), "sdist": next(folder.glob("*.tar.gz"))}


@pytest.fixture
def project(tmp_path):
    """A user's folder, with a package named as one of our top-level folders is."""
    (tmp_path / "my project/envs").mkdir(parents=True)
    (tmp_path / "my project/envs/__init__.py").write_text("MINE = True")
    return tmp_path / "my project"


def test_wheel_holds_every_source_file_under_one_name(checkout, dist):
    sources = {
        Path(folder, name).relative_to(checkout).as_posix()
        for folder, _, names in os.walk(checkout / "torchrl_warp", followlinks=True)
        for name in names
    }
    assert {"torchrl_warp/csrc/ops/library.cpp", "torchrl_warp/envs/__init__.py"} < sources
    with zipfile.ZipFile(dist["wheel"]) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == sources


def test_wheel_runs_from_paths_with_spaces(dist, project, tmp_path):
    site = tmp_path / "site packages"
    shutil.unpack_archive(dist["wheel"], site, "zip")
    for name in "maze.py", "maze.h":
        shutil.copy(ROOT / "examples" / name, project)
    script = f"{EXAMPLE}\nimport maze; maze.Maze().rollout(3)\n{WHERE}"
    assert str(site) in run(sys.executable, "-c", script, cwd=project, PYTHONPATH=str(site))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["wheel", "sdist", "git", "editable"])
def test_clean_environment(kind, checkout, dist, project, tmp_path):
    """Installs every dependency afresh, with the release of torch that runs this test."""
    venv, python = tmp_path / "a venv", tmp_path / "a venv/bin/python"
    sources = {"git": [f"git+{ROOT.as_uri()}"], "editable": ["--editable", checkout]}
    torch = f"torch=={importlib.metadata.version('torch').partition('+')[0]}"
    try:
        run(sys.executable, "-m", "venv", venv)
        run(
            python,
            "-m",
            "pip",
            "install",
            "--no-compile",
            torch,
            *sources.get(kind) or [dist[kind]],
        )
        own = {"cwd": project, "TORCHRL_WARP_CACHE": str(checkout.parent / "a cache")}
        assert str(checkout if kind == "editable" else venv) in run(python, "-c", WHERE, **own)
        run(python, "-m", "torchrl_warp", "check", "Pendulum", **own)
        output = run(python, "-c", EXAMPLE, **own)
        assert run(python, "-c", EXAMPLE, **own, PATH="") == output  # now with no compiler
        others = "'envs', 'csrc', 'tests', 'examples', 'benchmarks'"
        code = f"from importlib.util import find_spec; assert not any(map(find_spec, [{others}]))"
        run(python, "-c", code, cwd=tmp_path)
    finally:
        shutil.rmtree(venv)
