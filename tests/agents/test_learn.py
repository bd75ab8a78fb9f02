"""From videos, a 125 Hz log and marks to an agent that plays through `inputs`; and a user's game in every command."""

import json
import shutil
import time
from dataclasses import asdict, replace
from functools import partialmethod

import gymnasium
import numpy as np
import pytest
import torch

from agents.improve import ImproveSettings, improve
from agents.learning import stages
from agents.learning.settings import LearnSettings
from agents.policy import PolicyPlayer
from agents.policy.files import load_policy
from agents.recording import RecordSettings, record
from agents.scoring.run import evaluate
from agents.settings import ScoreSettings, TrainSettings
from agents.training import train
from tests.agents import toy_game
from world_model.data import Store
from world_model.media.animation import write_video
from world_model.pad import FIRE, RX
from world_model.runtime.folders import save_settings

GAME = f"{toy_game.__file__}:Lamp"


def film(folder):
    """Twenty episodes at 10 steps a second, as 30 fps video. The mouse moves 80 counts for a full turn of a step."""
    game, frames, rows, marks = toy_game.Lamp(), [], ["time_ms,W,mouse_dx,lmb"], ["time,event"]
    for step in range(480):
        frame = game.frame() if step % 24 else game.reset(seed=step)[0]
        action = np.zeros(10)
        action[RX], action[FIRE] = np.sign(game.place), game.place == 0
        frames += [frame] * 3
        for moment in range(-(-100 * step // 8) * 8, 100 * step + 100, 8):
            rows.append(f"{moment},0,{6.4 * action[RX]},{int(action[FIRE] and 20 < moment % 100 < 60)}")
        _, reward, _, over, _ = game.step(action)
        marks += [f"{(step + 1) / 10},{event}" for event in ["<b>hit</b>"] * int(reward) + ["cut"] * over]
    write_video(folder / "take 1.mp4", frames, 30)
    (folder / "take 1.csv").write_text("\n".join(rows))
    (folder / "take 1_events.csv").write_text("\n".join(marks))


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    """A run that is stopped in every stage, and whose world is taken for good so that PPO runs."""
    folder = tmp_path_factory.mktemp("learn")
    film(folder / "footage")
    settings = LearnSettings(str(folder / "footage"), folder / "out", 1000, GAME, 10, episodes=3, device="cpu")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stages, "MOST_PASSES", 2)
        patch.setattr("agents.training.study.OPINIONS", 1)
        patch.setattr("agents.training.cloning.BATCH", 32)
        patch.setattr(stages, "MOST_AGENT_STEPS", 1024)
        patch.setattr(stages, "judge", lambda dreamer, share: {"verdict": "good", "trust": 1, "reasons": ["So."]})
        for stage in stages.STAGES:
            with pytest.MonkeyPatch.context() as stop, pytest.raises(KeyboardInterrupt):
                stop.setattr(stages._Run, stage, partialmethod(stopped_after, getattr(stages._Run, stage)))
                stages.learn(settings)
        stages.learn(settings)
    return settings


def stopped_after(run, work):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("agents.training.lesson.MOST_STEPS", 2)
        work(run)
    raise KeyboardInterrupt


def test_footage_becomes_an_agent_that_plays_through_the_logs_own_columns(learned, tmp_path):
    out = shutil.copytree(learned.out, tmp_path / "moved")
    player, game, score = PolicyPlayer(out), toy_game.Lamp(), 0
    frame, _ = game.reset(seed=1)
    for _ in range(48):
        inputs = player.inputs(player(frame))
        assert inputs.keys() == {"W", "mouse_dx", "lmb"} and inputs["W"] == 0 and inputs["lmb"] in (0, 1)
        frame, reward, *_ = game.step(np.eye(10)[RX] * inputs["mouse_dx"] / 80 + np.eye(10)[FIRE] * inputs["lmb"])
        score += reward
    assert player.fps == 10 and score >= 8, "the filmed player scores 12"

    result, report = json.loads((out / "result.json").read_text()), (out / "report.md").read_text()
    assert result["steps"] == 1024 and min(result["real_return"], result["clone_return"]) > result["random_return"]
    assert report.index("rollouts.png") < report.index("The world is good") < report.index("## The agent")
    assert "<b>" not in report and (out / "rollouts.png").exists()
    assert gymnasium.make("ScopeFPS-v0", world=out).reset()[0].shape == (64, 64, 3)
    for file in (*out.rglob("*.json"), *out.rglob("*.safetensors")):
        assert f'"{learned.out.parent}'.encode() not in file.read_bytes(), file


@pytest.mark.parametrize(
    ("marked", "reason", "kept"), [(False, "no rewards and no deaths", "clone"), (True, "cannot be trusted", "studied")]
)
def test_without_marks_or_a_sound_world_ppo_does_not_run(learned, tmp_path, capsys, marked, reason, kept):
    footage = shutil.copytree(
        learned.footage, tmp_path / "footage", ignore=None if marked else shutil.ignore_patterns("*_events.csv")
    )
    result = stages.learn(LearnSettings(str(footage), tmp_path / "out", minutes=0.01, episodes=1, device="cpu"))
    assert result["is_clone"] != marked and result["real_return"] is None and reason in capsys.readouterr().out
    agent, source = (load_policy(tmp_path / "out" / f"{name}.safetensors")[0] for name in ("policy", kept))
    np.testing.assert_array_equal(agent.parameters_to_vector(), source.parameters_to_vector())


def test_a_worse_world_holds_the_agent_nearer_the_clone():
    assert stages.pull_for(0.6) == 0.2 > stages.pull_for(0.8) > stages.pull_for(1) == pytest.approx(0.1)


@pytest.mark.parametrize(("fps", "init"), [(8.75, "bundled"), (10, None)])
def test_a_gpu_adapts_the_bundled_world_where_the_rate_allows(learned, tmp_path, fps, init):
    run = stages._Run(replace(learned, fps=fps), torch.device("cuda"), 0)
    settings = run._world_settings(tmp_path)
    assert (settings.init, settings.preset) == (init, "bundled") and settings.codec_steps


@pytest.mark.parametrize(
    ("fps", "minutes", "preset"), [(8.75, 1000, "bundled"), (8.75, 2, "moving"), (10, 1000, "moving")]
)
def test_a_cpu_adapts_it_given_the_time_and_goes_on_alike_on_a_gpu(learned, tmp_path, fps, minutes, preset):
    settings = replace(learned, fps=fps, minutes=minutes)
    begun = stages._Run(settings, torch.device("cpu"), time.monotonic())._world_settings(tmp_path)
    assert (begun.preset, begun.init) == (preset, "bundled" if preset == "bundled" else None)
    save_settings(tmp_path, asdict(begun))
    assert stages._Run(settings, torch.device("cuda"), 0)._world_settings(tmp_path) == begun


def test_a_cpu_does_not_adapt_to_footage_that_it_has_no_time_to_encode(learned, tmp_path):
    run = stages._Run(replace(learned, fps=8.75, minutes=10), torch.device("cpu"), time.monotonic())
    assert run._world_settings(tmp_path).preset == "bundled"
    run.progress["prepare"]["frames"] = 400_000
    assert run._world_settings(tmp_path).preset == "moving"


def test_a_finished_run_refuses_another_reading(learned):
    with pytest.raises(FileExistsError, match=r"--offset 0\.0, not 1"):
        stages.learn(replace(learned, offset=1))


def test_a_users_game_scores_records_and_improves(learned, tmp_path, monkeypatch):
    monkeypatch.setattr("agents.scoring.dream.EPISODE_STEPS", 4)
    scores = evaluate(ScoreSettings(learned.out, game=GAME, episodes=2, device="cpu", video=tmp_path / "a.mp4"))
    assert scores["real_return"] > scores["blind_return"] and scores["clone_return"] > 0
    assert evaluate(ScoreSettings(learned.out, episodes=1, device="cpu"))["real_return"] is None

    brief = {"world": str(learned.out), "rounds": 1, "agent_steps": 64, "frames": 60, "minutes": 1e-4, "device": "cpu"}
    with pytest.raises(ValueError, match="not learned from the bundled game"):
        improve(ImproveSettings(tmp_path / "loop", **brief))
    world = improve(ImproveSettings(tmp_path / "loop", data=(learned.out / "store",), game=GAME, **brief))
    recording = Store(tmp_path / "loop/round-1/recording")
    assert (recording.fps, recording.reading) == (10, Store(learned.out / "store").reading)
    assert gymnasium.make("ScopeFPS-v0", world=world).unwrapped.world.tasks == ("default",)


def test_ppo_trains_in_a_users_game_and_a_wrong_game_is_named(tmp_path):
    brief = {"real": True, "steps": 128, "envs": 2, "episodes": 1, "evaluations": 0, "device": "cpu"}
    assert train(TrainSettings(game=GAME, out=tmp_path / "run", **brief))["real_return"] >= 0
    assert evaluate(ScoreSettings(tmp_path / "run", game=GAME, episodes=1))["dream_return"] is None
    for game, cause in ((GAME.replace("Lamp", "wrong"), "must show uint8 RGB"), ("Nothing-v0", "Cannot make")):
        with pytest.raises(ValueError, match=cause):
            train(TrainSettings(game=game, out=tmp_path / "other", **brief))
    assert not (tmp_path / "other").exists()
    store = record(RecordSettings(tmp_path / "store", 30, game=GAME))
    assert (store.frame_size, store.fps, store.reading.bundled_game) == ((64, 64), 10, False)


def test_no_game_is_chosen_by_a_scenes_name(tiny_world, tmp_path):
    world = shutil.copytree(tiny_world, tmp_path / "world")
    manifest = json.loads((world / "world.json").read_text())
    for name in ("reading", "payments", "reward_bands"):
        del manifest[name]
    (world / "world.json").write_text(json.dumps(manifest | {"format_version": 1}))
    for players, is_bundled in (({"unknown": 9}, False), ({"sticky": 5, "noisy script": 4}, True)):
        (world / "card.json").write_text(json.dumps({"data": {"players": players}}))
        assert gymnasium.make("ScopeFPS-v0", world=world).unwrapped.world.config.is_of_bundled_game == is_bundled
