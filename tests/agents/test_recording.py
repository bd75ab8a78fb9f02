from collections import Counter
from dataclasses import replace

import gymnasium
import numpy as np
import psutil
import pytest
from filelock import FileLock
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.players import Pattern
from agents.recording import jobs as recording
from agents.recording.jobs import RecordSettings, frames_by_scene, record
from agents.recording.worker import Job, Recorder
from scope_env import TASKS
from world_model.data import Store, is_held_out


def contents(store):
    return [
        (info, *(array.tobytes() for array in store.read(i).arrays().values())) for i, info in enumerate(store.clips)
    ]


def test_a_resumed_run_equals_an_uninterrupted_one_on_other_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "JOB_FRAMES", 300)
    run = RecordSettings(tmp_path / "mes données", 800, ("defend_the_center=3", "map13"), workers=2)
    store = record(run)
    whole = contents(store)
    assert Counter(clip.scene for clip in store.clips for _ in range(clip.length)) == {TASKS[1]: 600, "map13": 200}
    assert all(is_held_out(clip) for clip in store.clips if clip.scene == "map13")
    for index in run.out.glob("*/index.jsonl"):  # as a kill leaves it: some whole lines, then half of one
        index.write_bytes(b"".join(index.read_bytes().splitlines(keepends=True)[:2]) + b'{"file": "0000')
    assert len(Store(run.out)) < len(whole)
    assert contents(record(replace(run, workers=1))) == whole
    assert contents(record(run)) == whole
    assert sum(clip.length for clip in record(replace(run, seed=1, frames=10, scenes=TASKS[:1])).clips) == 810


def test_labels_line_up_with_frames():
    with gymnasium.make("ScopeFPSReal-v0", task="defend_the_center") as env:
        steps, step = [], env.step
        env.step = lambda action: steps.append((action, *step(action))) or steps[-1][1:]
        clip = Recorder(None).play_episode(env, "defend_the_center", "example", 525)
    actions, frames, rewards, deaths, _, infos = zip(*steps, strict=True)
    assert np.array_equal(clip.actions, actions) and np.array_equal(clip.rewards, rewards)
    assert np.array_equal(clip.frames[1:], frames[:-1])
    assert np.array_equal(clip.masks[1:], [info["mask"] for info in infos[:-1]])
    assert clip.terminated and deaths[-1] and clip.masks.any()


def test_a_policy_plays_most_episodes_and_only_sighted_players_see():
    recorder = Recorder(None)
    recorder.policy = Pattern(turn=0.125)
    with gymnasium.make("ScopeFPSReal-v0") as env:
        clips = [recorder.play_episode(env, TASKS[0], f"episode {i}", 10) for i in range(40)]
    assert sum("policy" in clip.player for clip in clips) > 20
    assert all(clip.blind.all() for clip in clips if clip.player in ("uniform", "sticky"))
    seen = np.concatenate([clip.actions[~clip.blind] for clip in clips if clip.player == "policy"])
    assert set(seen[:, 2]) == {0.125}


def test_a_dead_engine_loses_only_its_episode(tmp_path, caplog):
    others, recorder = set(psutil.Process().children()), Recorder(tmp_path, None)
    recorder(Job("first", TASKS[0], 20, 0))
    (engine,) = (child for child in set(psutil.Process().children()) - others if child.name() == "vizdoom")
    engine.kill()
    recorder(Job("second", TASKS[0], 20, 0))
    recorder.envs[TASKS[0]].close()
    assert [(clip.name, clip.length) for clip in Store(tmp_path).clips] == [("first/000", 20), ("second/001", 20)]
    assert "second/000" in caplog.text


def test_default_mix():
    quotas = frames_by_scene(RecordSettings().scenes, 1200)
    assert quotas == dict.fromkeys(TASKS, 360) | {f"map{number:02}": 10 for number in range(1, 13)}


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(1e-3, 1e3), min_size=3, max_size=3), st.integers(1, 10**9))
def test_frames_are_shared_out_exactly(weights, frames):
    quotas = frames_by_scene(tuple(f"{task}={weight}" for task, weight in zip(TASKS, weights, strict=True)), frames)
    assert sum(quotas.values()) == frames
    assert list(quotas.values()) == pytest.approx([frames * weight / sum(weights) for weight in weights], abs=1.01)


@pytest.mark.parametrize(
    "bad",
    [{"frames": 0}, {"frames": 10**12}, {"workers": 0}, *({"scenes": (name,)} for name in ("x", "map01=0", "map01=a"))],
)
def test_bad_settings_are_refused_before_anything_is_written(tmp_path, bad):
    with pytest.raises(ValueError, match=r"Expected|Unknown|must be"):
        record(RecordSettings(tmp_path / "store", **bad))
    assert not list(tmp_path.iterdir())


def test_two_runs_cannot_record_the_same_episodes(tmp_path):
    with FileLock(tmp_path / ".seed0.lock"), pytest.raises(FileExistsError, match="Another process"):
        record(RecordSettings(tmp_path, 10))
