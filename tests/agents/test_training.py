"""train_ppo.py and evaluate.py from end to end, on a tiny world."""

import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from agents.players import BLIND_PATTERNS
from agents.policy.files import load_policy, save_policy
from agents.scoring import score
from agents.scoring.run import evaluate
from agents.settings import ScoreSettings, TrainSettings
from agents.training.folder import resumed
from agents.training.monitor import Monitor
from agents.training.run import train
from scope_env import TASKS
from world_model.runtime.cli import parse
from world_model.runtime.errors import InputError
from world_model.runtime.folders import save_settings
from world_model.runtime.hub import BUNDLED

ROLLOUT = 3 * 8


@pytest.fixture(autouse=True)
def short_episodes(monkeypatch):
    monkeypatch.setattr("agents.scoring.dream.EPISODE_STEPS", 12)
    monkeypatch.setattr("agents.games.EPISODE_STEPS", 30)
    monkeypatch.setattr("agents.games.BLIND_PATTERNS", {"sweep": BLIND_PATTERNS["sweep"]})


@pytest.fixture
def without_game(monkeypatch):
    monkeypatch.setattr("agents.games.find_spec", lambda name: None)


@pytest.fixture
def quick(tiny_world, tmp_path):
    brief = {"steps": 2 * ROLLOUT, "envs": 3, "episodes": 0, "evaluations": 0, "dream_length": 5, "device": "cpu"}
    return TrainSettings(world=str(tiny_world), out=tmp_path / "run é [1]", **brief)


@pytest.fixture
def unrewarded(tiny_world, tmp_path):
    """A world as plain footage gives it: no rewards, and scenes that the game does not have."""
    folder = shutil.copytree(tiny_world, tmp_path / "unrewarded")
    config = json.loads((folder / "world.json").read_text())
    (folder / "world.json").write_text(
        json.dumps(
            config
            | {
                "reward_range": None,
                "reward_bands": [],
                "has_endings": False,
                "reading": None,
                "tasks": ["[hall]", "b", "c"],
            }
        )
    )
    return str(folder)


def weights(run):
    return load_policy(run)[0].parameters_to_vector()


def test_a_run_reports_its_scores_and_evaluate_finds_the_same(quick, tmp_path, capsys):
    result = train(replace(quick, episodes=2, evaluations=2))
    saved = json.loads((quick.out / "result.json").read_text())
    assert all(isinstance(saved[f"{name}_return"], float) for name in ("dream", "real", "random", "blind"))
    assert saved["tasks"][TASKS[0]]["real_episodes"] == 2 and saved["real_return"] > 0
    assert [point["steps"] for point in saved["history"]] == [0, ROLLOUT, 2 * ROLLOUT]
    assert "Best blind pattern" in capsys.readouterr().out
    with av.open(str(quick.out / "video.mp4")) as video:
        assert video.streams.video[0].frames == 30
    tags = {run.name: EventAccumulator(str(run)).Reload().Tags() for run in (quick.out / "tensorboard").iterdir()}
    assert all(f"agent/return/{TASKS[0]}" in tags[name]["scalars"] for name in ("dream", "real", "random", "blind"))
    assert {"train/approx_kl", "time/steps_per_second"} <= set(tags["ppo"]["scalars"]) and tags["ppo"]["images"]

    again = evaluate(ScoreSettings(quick.out, episodes=2, device="cpu", out=tmp_path / "again.json"))
    first, second = (scores["tasks"][TASKS[0]] for scores in (result, again))
    assert all(second[name] == first[name] for name in first if not name.startswith("dream"))
    assert (first["dream_episodes"], second["dream_episodes"]) == (1, 2)
    with pytest.raises(FileExistsError):
        evaluate(ScoreSettings(quick.out, out=tmp_path / "again.json"))

    # Scoring only looks: with none at all, training ends on the same weights.
    train(replace(quick, out=tmp_path / "unscored"))
    np.testing.assert_array_equal(weights(quick.out), weights(tmp_path / "unscored"))


def test_one_policy_for_all_tasks_without_the_game(quick, without_game, capsys):
    result = train(replace(quick, task="all", episodes=3, video=False))
    assert set(result["tasks"]) == set(TASKS) and result["real_return"] is None
    assert all(figures["dream_episodes"] == 3 for figures in result["tasks"].values())
    assert "scopefps[game]" in capsys.readouterr().out


def test_the_baseline_trains_in_the_real_game(tmp_path):
    brief = {"steps": 256, "envs": 2, "episodes": 0, "evaluations": 0, "snapshots": (100,), "device": "cpu"}
    result = train(TrainSettings(real=True, out=tmp_path, **brief))
    assert result["steps"] == 256 and result["cpu_seconds"] > 0
    assert not np.array_equal(weights(tmp_path), weights(tmp_path / "snapshots" / "128.safetensors"))


def test_no_run_overwrites_another(quick, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (train(replace(quick, out=None, steps=1))["out"] for _ in range(2))
    assert first != second
    with pytest.raises(FileExistsError, match="--resume"):
        train(replace(quick, out=Path(first)))


def test_a_time_limit_ends_training(quick):
    assert train(replace(quick, steps=10**9, minutes=1e-6))["steps"] == ROLLOUT


def test_init_starts_from_another_policy(quick, tmp_path):
    train(quick)
    train(replace(quick, out=tmp_path / "next", init=quick.out, seed=1, learning_rate=1e-9))
    np.testing.assert_allclose(weights(tmp_path / "next"), weights(quick.out), atol=1e-6)


@pytest.mark.parametrize("stop", ["ctrl-c", "crash"])
def test_a_stopped_run_resumes(quick, monkeypatch, stop):
    def stopping(self, on_step=Monitor._on_step):
        if self.model.num_timesteps == 2 * ROLLOUT + 9:
            self.held = {name: tensor.clone() for name, tensor in self.model.training_state().items()}
            monitors.append(self)
            if stop == "crash":
                raise OSError("gone")
            os.kill(os.getpid(), signal.SIGINT)
        return on_step(self)

    def starting(self, on_start=Monitor._on_training_start):
        assert self.model.num_timesteps == 2 * ROLLOUT
        assert all(tensor.equal(monitors[0].held[name]) for name, tensor in self.model.training_state().items())
        on_start(self)

    monitors = []
    with monkeypatch.context() as patch, pytest.raises(OSError if stop == "crash" else KeyboardInterrupt):
        patch.setattr(Monitor, "_on_step", stopping)
        patch.setattr("agents.training.monitor.CHECKPOINT_SECONDS", 0 if stop == "crash" else 1000)
        train(replace(quick, steps=4 * ROLLOUT, seed=5))
    assert load_policy(quick.out)[1]["steps"] == 2 * ROLLOUT

    with pytest.raises(FileExistsError, match="--seed 5, not 0"):
        train(TrainSettings(out=quick.out, resume=True, seed=0))
    monkeypatch.setattr(Monitor, "_on_training_start", starting)
    result = train(TrainSettings(out=quick.out, resume=True))
    assert result["steps"] == 4 * ROLLOUT and result["settings"]["seed"] == 5
    assert train(TrainSettings(out=quick.out, resume=True))["steps"] == 4 * ROLLOUT


def test_a_world_without_rewards_is_refused_with_the_choices(quick, unrewarded):
    with pytest.raises(ValueError, match=r"--reward goal.*--reward explore.*FUNCTION"):
        train(replace(quick, world=unrewarded))
    assert not quick.out.exists()


def test_a_goal_from_a_picture(quick, unrewarded, tmp_path):
    Image.new("RGB", (50, 40), (100, 0, 0)).save(picture := tmp_path / "goal.png")
    result = train(replace(quick, world=unrewarded, goal=picture, image=picture, episodes=2))
    assert list(result["tasks"]) == ["picture"] and result["real_return"] is None
    assert result["dream_return"] > 0 and result["dream_random_return"] > 0


def test_a_reward_function_runs_only_where_the_user_names_it(quick, unrewarded, tmp_path, capsys):
    (tmp_path / "pay.py").write_text("def two(before, actions, after):\n    return 2 + 0 * actions[:, 0]\n")
    reward = f"{tmp_path / 'pay.py'}:two"
    result = train(replace(quick, world=unrewarded, reward=reward, episodes=2, video=False))
    assert result["dream_reward_per_step"] == 2 and "[hall]" in capsys.readouterr().out
    with pytest.raises(ValueError, match="name it with --reward"):
        evaluate(ScoreSettings(quick.out))
    assert evaluate(ScoreSettings(quick.out, reward=reward, episodes=2))["dream_reward_per_step"] == 2


def test_watching_shows_the_policy_in_the_window(quick, tmp_path, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    shown = []
    monkeypatch.setattr("scope_env.play.window.Window.show", lambda self, picture: shown.append(picture.sum()))
    monkeypatch.setattr("agents.scoring.run.EPISODE_STEPS", 5)
    train(quick)
    evaluate(ScoreSettings(quick.out, watch=True, episodes=1, device="cpu"))
    assert len(set(shown)) > 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"steps": 0}, "--steps must be positive"),
        ({"learning_rate": float("nan")}, "--learning-rate"),
        ({"task": "chess"}, "expected 'all' or one of"),
        ({"reward": "fame"}, "Unknown reward"),
        ({"task": "all", "envs": 2}, "at least 3"),
        ({"real": True}, "do not apply"),
        ({"resume": True}, "no run to resume"),
        ({"init": Path("absent")}, "absent"),
    ],
)
def test_bad_settings_name_the_cause_and_leave_nothing(quick, change, cause):
    with pytest.raises((ValueError, FileNotFoundError), match=cause):
        train(replace(quick, **change))
    assert not quick.out.exists()


@pytest.mark.parametrize("script", ["train_ppo", "evaluate"])
def test_help_imports_no_torch(script):
    path = Path(__file__).parents[2] / "agents" / f"{script}.py"
    done = subprocess.run([sys.executable, "-X", "importtime", path, "--help"], capture_output=True, text=True)
    assert done.returncode == 0 and "--episodes" in done.stdout and " torch\n" not in done.stderr


def test_a_run_of_format_version_1_still_opens_and_resumes(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "samples" / "run-v1.zip", tmp_path)  # its matrices are zeroed
    assert load_policy(tmp_path)[1]["steps"] == 640
    assert train(TrainSettings(out=tmp_path, resume=True, steps=641, envs=1, device="cpu"))["steps"] == 656


def test_the_bundled_clone_is_the_default_and_is_scored_beside_the_agent(quick, tmp_path):
    clone, notes = load_policy(BUNDLED / "clone.safetensors")
    assert notes["footage"]["player"] == "middling script"
    result = train(replace(quick, world=None, episodes=1, video=False, learning_rate=1e-9, temperature=1))
    assert result["clone_return"] == result["real_return"] and result["settings"]["pull"] > 0
    np.testing.assert_allclose(weights(quick.out), clone.parameters_to_vector(), atol=1e-5)
    result = train(replace(quick, world=None, out=tmp_path / "plain", plain=True, episodes=1, video=False))
    assert result["clone_return"] is None and not (tmp_path / "plain" / "clone.safetensors").exists()


def test_a_world_without_a_clone_gets_plain_ppo_unless_footage_is_given(quick, footage, tmp_path, monkeypatch):
    assert train(quick)["settings"]["plain"]
    monkeypatch.setattr("agents.training.cloning.BATCH", 8)
    monkeypatch.setattr("agents.training.lesson.MOST_STEPS", 2)
    assert not train(replace(quick, out=tmp_path / "cloned", footage=(footage,)))["settings"]["plain"]
    assert load_policy(tmp_path / "cloned" / "clone.safetensors")[0].habitat.frame_size == (32, 32)


def test_a_live_run_can_be_neither_shared_nor_resumed(quick, monkeypatch):
    def intrude(self, on_start=Monitor._on_training_start):
        for intruder in (quick, TrainSettings(out=quick.out, resume=True)):
            with pytest.raises(FileExistsError, match=r"exists already|Another process"):
                train(intruder)
        refused.append(True)
        on_start(self)

    refused = []
    monkeypatch.setattr(Monitor, "_on_training_start", intrude)
    train(quick)
    assert refused


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("reward", "./pay.py:pay", "name it again"),
        ("game", "./pay.py:pay", "name it again"),
        ("world", "someone/world", "cannot ask for a download"),
    ],
)
def test_a_runs_files_run_no_code_and_fetch_nothing(quick, monkeypatch, key, value, cause):
    monkeypatch.setattr("huggingface_hub.HfApi.repo_info", lambda *_, **__: pytest.fail("The Hub was asked"))
    train(quick)
    (quick.out / "pay.py").write_text("raise SystemExit('It ran')")
    saved = json.loads((quick.out / "settings.json").read_text())
    (quick.out / "settings.json").write_text(json.dumps(saved | {key: value}))
    with pytest.raises((ValueError, FileNotFoundError), match=cause):
        train(TrainSettings(out=quick.out, resume=True))
    if key == "world":
        save_policy(load_policy(quick.out)[0], quick.out / "policy.safetensors", {"dream": {key: value}})
        with pytest.raises(FileNotFoundError, match=cause):
            evaluate(ScoreSettings(quick.out))


def test_a_run_moves_with_its_world_and_its_settings_start_another(quick, tmp_path, monkeypatch):
    world = shutil.copytree(quick.world, tmp_path / "here" / "world")
    train(replace(quick, world=str(world), out=tmp_path / "here" / "run", seed=3))
    run = (tmp_path / "here").rename(tmp_path / "there") / "run"
    assert not any(str(tmp_path).encode() in file.read_bytes() for file in run.glob("*.*"))
    assert evaluate(ScoreSettings(run, episodes=1, device="cpu"))["dream_return"] is not None
    train(parse(TrainSettings, ["--settings", str(run / "settings.json"), "--out", str(tmp_path / "again")]))
    np.testing.assert_array_equal(weights(run), weights(tmp_path / "again"))
    with pytest.raises(FileExistsError, match="--seed 3, not 0"):
        train(parse(TrainSettings, ["--resume", "--out", str(run), "--seed=0"]))


def test_any_player_gets_the_same_table(tiny_world, capsys):
    result = score(lambda frame, info: np.eye(10)[4], world=str(tiny_world), episodes=2)
    assert all(isinstance(result[f"{name}_return"], float) for name in ("dream", "real", "random", "blind"))
    assert "Agent, in the real game" in capsys.readouterr().out


def test_a_dream_that_pays_far_more_than_the_footage_is_called_out(quick, tmp_path, without_game, capsys):
    world = shutil.copytree(quick.world, tmp_path / "world")
    (world / "card.json").write_text('{"data": {"best_reward_per_step": 0.001}}')
    train(replace(quick, world=str(world), episodes=1, video=False))
    assert "it exploits the world" in capsys.readouterr().out


@pytest.mark.parametrize(("real", "rollout_steps"), [(False, 16), (True, 64)])
def test_a_run_that_did_not_save_its_rollouts_resumes_with_those_it_had(tmp_path, real, rollout_steps):
    save_settings(tmp_path, {"real": real, "envs": 64, "batch_size": 1024})
    settings = resumed(TrainSettings(out=tmp_path, resume=True)).with_defaults(False, is_bundled_game=True)
    assert (settings.rollout_steps, settings.mirror, settings.batch_size) == (rollout_steps, False, 1024)


def test_a_rollout_that_outgrows_the_memory_is_refused_before_anything_is_written(quick):
    with pytest.raises(InputError, match="GiB free"):
        train(replace(quick, rollout_steps=10**8))
    assert not quick.out.exists()
