"""Pictures, animations, and the commands that show them."""

import inspect

import numpy as np
import pytest
import torch
from PIL import Image, ImageColor, ImageSequence
from torchrl.envs import StepCounter, TransformedEnv
from torchrl.record import CSVLogger, PixelRenderTransform, VideoRecorder

import torchrl_warp as tw
from torchrl_warp.__main__ import main
from torchrl_warp.drawing.colours import BLUE, RED, YELLOW
from torchrl_warp.envs import Pendulum

SIZE = 48
every_env = pytest.mark.parametrize("name", tw.registered())


def places(picture, colour):
    """The (x, y) of each pixel of that colour below the caption, as fractions, with y up."""
    rows, columns = (picture == ImageColor.getrgb(colour)).all(-1).nonzero()
    found = np.stack([columns + 0.5, len(picture) - rows - 0.5], 1) / len(picture)
    return found[found[:, 1] < 0.92]


def frames_of(path):
    with Image.open(path) as image:
        return [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(image)]


@pytest.fixture
def env(device):
    env = Pendulum(20, device=device, seed=0, episode_length=3)
    env.reset()
    return env


@every_env
def test_the_picture_follows_the_state_and_leaves_it_alone(name, device):
    env = tw.make(name, 3, device=device, seed=0)
    env.reset()
    start = env.render(tile=False)
    assert (start.shape, start.dtype) == ((3, 256, 256, 3), np.uint8)
    env.rollout(8)
    state, later = env.get_state(), env.render(tile=False)
    assert (later != start).any(axis=(1, 2, 3)).all()
    assert (env.get_state() == state).all()

    other = tw.make(name, 3, device=device, seed=1)
    other.set_state(state[[2, 0, 1]])
    np.testing.assert_array_equal(other.render(tile=False), later[[2, 0, 1]])


@every_env
def test_extreme_states_and_parameters_can_be_drawn(name):
    env = tw.make(name, 2, seed=0)
    for key, parameter in env.declared_parameters().items():
        values = np.clip(parameter.default * np.array([1e-9, 1e9]), parameter.low, parameter.high)
        env.set_params(**{key: values})
        assert env.render(size=16).shape == (16, 32, 3)
    env.rollout(5, break_when_any_done=False)
    assert env.render(size=16).shape == (16, 32, 3)


def test_rows_are_tiled_in_reading_order(env):
    rows = [4, 2, 19, 2, 0]
    cells = [env.render(row, size=SIZE) for row in rows]
    assert (cells[0] != cells[1]).any()
    expected = np.vstack([np.hstack(cells[:3]), np.hstack([*cells[3:], np.zeros_like(cells[0])])])
    np.testing.assert_array_equal(env.render(rows, size=SIZE), expected)


@pytest.mark.parametrize(
    "rows",
    [
        (17, -1),
        slice(-3, None, 2),
        range(17, 20, 2),
        np.array([17, 19], np.uint8),
        torch.tensor([17, 19]),
        torch.isin(torch.arange(20), torch.tensor([17, 19])).view(20, 1),
    ],
)
def test_every_way_to_choose_rows(env, rows):
    np.testing.assert_array_equal(env.render(rows, size=SIZE), env.render([17, 19], size=SIZE))


def test_a_large_batch_shows_its_first_rows():
    env = Pendulum(100_000, seed=0)
    np.testing.assert_array_equal(env.render(size=SIZE), env.render(range(16), size=SIZE))
    with pytest.raises(MemoryError, match="rendering 100,000 rows"):
        env.render(tile=False, size=4096)


@pytest.mark.parametrize("rows", [20, -21, [], slice(0), [0.5], "0", [True, False], [[0], [1, 2]]])
def test_bad_rows_are_refused_by_name(env, rows):
    with pytest.raises((TypeError, ValueError), match="rows"):
        env.render(rows)


def test_a_subclass_draws_its_own_picture_from_its_own_row():
    def draw(canvas, scene):
        canvas.look_at((0, 0), 10)
        canvas.circles((scene.state.theta, scene.params.g), 0.5, "lime")

    class Plotted(Pendulum):
        drawing = staticmethod(draw)

    env = Plotted(2, g=[3, -2])
    env.set_state({"theta": [-1, 2], "theta_dot": [0, 0]})
    centres = [places(picture, "lime").mean(0) for picture in env.render(tile=False)]
    np.testing.assert_allclose(centres, [(0.4, 0.8), (0.7, 0.3)], atol=0.005)


def test_a_class_without_a_drawing_says_so():
    class Plain(Pendulum):
        drawing = None

    with pytest.raises(TypeError, match="Plain has no picture"):
        Plain().render()


def test_the_grid_shows_taggers_the_runner_and_a_tag():
    env = tw.make("TagGridWorld", 2)
    cells = [[2] * 10 + [8], [2] * 9 + [8, 8]]
    env.step(env.set_state({"x": cells, "y": cells}).update(env.full_action_spec.zero()))
    apart, tagged = env.render(tile=False)
    assert (places(apart, RED) < 0.35).all()
    assert (places(apart, BLUE) > 0.65).all()
    assert [len(places(apart, colour)) > 50 for colour in (RED, BLUE)] == [True, True]
    assert len(places(apart, YELLOW)) == 0
    np.testing.assert_allclose(places(tagged, YELLOW).mean(0), places(tagged, BLUE).mean(0), 0.02)


def test_the_grid_counts_taggers_that_share_a_cell():
    env = tw.make("TagGridWorld", 9)
    cells = [[2] * count + [8] * (10 - count) + [0] for count in range(1, 10)]
    env.set_state({"x": cells, "y": cells})
    lower_left = env.render(tile=False)[:, 128:, :128]
    assert len(np.unique(lower_left, axis=0)) == 9


def test_the_arena_shows_a_tag_for_one_step_and_then_drops_the_runner():
    env = tw.make("TagContinuous", seed=0)
    state = env.get_state()
    state["x"][:], state["y"][:] = torch.tensor([2, 2] + [8] * 9), 5
    td = env.set_state(state).update(env.full_action_spec.zero())
    env.step(td.copy())
    tagged = env.render()
    env.step(td.copy())
    after = env.render()
    assert places(tagged, YELLOW)[:, 0].max() < 0.5
    assert places(tagged, BLUE)[:, 0].min() < 0.5
    assert len(places(after, YELLOW)) == 0
    assert places(after, RED)[:, 0].max() < 0.5 < places(after, BLUE)[:, 0].min()


@pytest.mark.parametrize("tile", [True, False])
def test_torchrl_records_a_video(device, tile, tmp_path):
    recorder = VideoRecorder(CSVLogger("run", str(tmp_path), video_format="pt"), tag="video")
    base = Pendulum(4, device=device, seed=0, episode_length=3)
    env = TransformedEnv(base, PixelRenderTransform(size=SIZE, tile=tile))
    env.append_transform(recorder)
    env.rollout(5, break_when_any_done=False)
    recorder.dump()
    video = torch.load(next(tmp_path.rglob("*.pt")))[0]
    assert (video.dtype, video.shape[:2]) == (torch.uint8, (7, 3))  # two resets and five steps
    assert (video[1:] != video[:-1]).flatten(1).any(1).all()
    if tile:
        np.testing.assert_array_equal(video[-1].permute(1, 2, 0), base.render(size=SIZE))


def test_pixel_observations_follow_each_rows_resets(device):
    base = tw.make("CartPole", 3, device=device, seed=0, x_threshold=[1e-6, 2.4, 2.4])
    env = TransformedEnv(base, PixelRenderTransform(size=SIZE, tile=False))
    transition, following = env.step_and_maybe_reset(env.rand_action(env.reset()))
    assert transition["next", "done"].flatten().tolist() == [True, False, False]
    np.testing.assert_array_equal(following["pixels"].cpu(), base.render(size=SIZE, tile=False))
    assert (transition["next", "pixels"][0] != following["pixels"][0]).any()


@pytest.mark.parametrize(("suffix", "error"), [(".png", 0), (".webp", 0), (".GIF", 1.5)])
def test_an_animation_shows_each_step_of_the_policy(env, tmp_path, suffix, error):
    def policy(tensordict):
        return tensordict.set("action", torch.full((20, 1), 2.0, device=env.device))

    env.set_seed(0)
    path = tw.animate(
        env, tmp_path / "new" / f"a{suffix}", policy, rows=[1, 2], episodes=2, size=64
    )
    env.set_seed(0)
    expected = []
    for _ in range(2):
        td = env.reset()
        expected.append(env.render([1, 2], size=64))
        for _ in range(3):
            env.step(policy(td.copy()))
            expected.append(env.render([1, 2], size=64))
    assert np.abs(np.array(frames_of(path), int) - expected).mean() <= error


def test_an_animation_takes_a_module_of_plain_tensors(env, tmp_path):
    layer = torch.nn.Linear(3, 1, device=env.device)
    env.set_seed(0)
    env.rollout(3, layer)
    expected = env.render(0, size=SIZE)
    env.set_seed(0)
    frames = frames_of(tw.animate(env, tmp_path / "a.png", layer, size=SIZE))
    np.testing.assert_array_equal(frames[-1], expected)


@pytest.mark.parametrize("other", ["Pendulum", Pendulum, None])
def test_an_animation_needs_an_environment(other, tmp_path):
    with pytest.raises(TypeError, match="env must be an environment"):
        tw.animate(other, tmp_path / "a.gif")


def test_a_gif_keeps_a_colour_that_shows_in_one_frame(tmp_path):
    def draw(canvas, scene):
        Pendulum.drawing(canvas, scene)
        if scene.clock == 37:
            canvas.circles((0, 0), 0.2, YELLOW)

    class Flashing(Pendulum):
        drawing = staticmethod(draw)

    frames = frames_of(tw.animate(Flashing(seed=0), tmp_path / "a.gif", max_steps=80, size=64))
    np.testing.assert_allclose(frames[37][32, 32], ImageColor.getrgb(YELLOW), atol=12)


def test_an_animation_ends_with_its_rows_or_at_max_steps(tmp_path):
    env = tw.make("CartPole", 2, seed=0, x_threshold=[1e-6, 2.4])
    limited = TransformedEnv(tw.make("CartPole", seed=0), StepCounter(2))
    assert len(frames_of(tw.animate(env, tmp_path / "a.png", rows=0))) == 2
    assert len(frames_of(tw.animate(env, tmp_path / "a.png", rows=[0, 1], max_steps=4))) == 5
    assert len(frames_of(tw.animate(limited, tmp_path / "a.png"))) == 3


def test_the_render_command(tmp_path):
    path, config = tmp_path / "an episode.gif", '{"episode_length": 4}'
    options = ["--num-envs", "2", "--size", "100", "--config", config]
    assert main(["render", "TagGridWorld", "-o", str(path), *options]) == 0
    assert np.shape(frames_of(path)) == (5, 100, 200, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Pendulm"], "no environment is named 'Pendulm'"),
        (["Pendulum", "-o", "episode.mp4"], "must end in .gif"),
        (["Pendulum", "--fps", "0"], "fps"),
        (["Pendulum", "--size", "1"], "size"),
        (["Pendulum", "--config", '{"gg": 1}'], "did you mean 'g'"),
    ],
)
def test_a_failed_render_keeps_the_earlier_file(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "episode.gif").write_text("earlier")
    assert main(["render", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_the_list_command_shows_every_argument(capsys):
    assert main(["list"]) == 0
    *sections, common = capsys.readouterr().out.strip().split("\n\n")
    assert "reset_pool_size=0" in common
    assert "edge_hit_penalty=0," in "".join(sections)
    for section, (name, env_class) in zip(sections, tw.registered().items(), strict=True):
        _, *arguments = inspect.signature(env_class.declare).parameters
        assert section.startswith(name)
        assert all(f" {key}=" in section for key in (*arguments, *env_class.declared_parameters()))
