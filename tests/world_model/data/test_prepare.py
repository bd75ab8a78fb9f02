import resource
import shutil
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import psutil
import pytest
from filelock import FileLock

from world_model.data import Store
from world_model.data import prepare as module
from world_model.data.prepare import PrepareSettings, prepare
from world_model.data.store import stored_names


@pytest.fixture
def settings(tmp_path, make):
    make.own(tmp_path / "train" / "run 0.mp4", 40)
    return PrepareSettings(str(tmp_path / "train"), tmp_path / "my store", height=16, width=16, fps=10, workers=1)


def copy_run(folder, count):
    for index in range(1, count):
        for suffix in ("mp4", "csv"):
            shutil.copy(f"{folder}/run 0.{suffix}", f"{folder}/run {index}.{suffix}")


def test_footage_is_resized_retimed_and_summarised(settings, make, tmp_path, capsys):
    make.own(tmp_path / "train" / "[red]short.mp4", actions=make.random_actions(9))
    (tmp_path / "train" / "run 0.json").write_text('{"game": "[bold]Quake"}')
    summary = prepare(settings)
    clip, actions = Store(settings.out).read(0), make.random_actions(40).reshape(20, 2, 10)
    assert (clip.frames.shape, clip.fps) == ((20, 16, 16, 3), 10)
    assert make.numbers_of(clip.frames) == list(range(0, 40, 2))
    np.testing.assert_allclose(clip.actions, np.hstack([actions.mean(1)[:, :4], actions.max(1)[:, 4:]]), atol=1e-6)
    assert summary.games["[bold]Quake"].used[4] == clip.actions[:, 4].sum()
    printed = capsys.readouterr().out
    for part in ("Skipped [red]short.mp4: Frames and actions differ", "[bold]Quake", "R3", "skipped: 1"):
        assert part in printed


def test_with_enough_frames_the_marked_recordings_come_first_and_the_rest_can_follow(settings, tmp_path):
    copy_run(settings.source, 8)
    for name in ("run 3", "run 6"):
        (tmp_path / "train" / f"{name}_events.csv").write_text("time,event\n0.5,kill\n")
    for _ in range(2):
        summary = prepare(settings, enough_frames=50)
        assert (summary.total("frames"), summary.total("payments"), summary.findings.unread) == (60, 2, 5)
    summary = prepare(settings)
    assert (summary.total("frames"), summary.findings.unread) == (160, 0)


def test_a_killed_run_leaves_no_worker_and_resumes(settings):
    copy_run(settings.source, 60)
    code = (
        "import sys, world_model.runtime.cli as c, world_model.data.prepare as p; c.run(p.prepare, p.PrepareSettings)"
    )
    options = ["--source", settings.source, "--out", settings.out, "--height=16", "--width=16", "--fps=10"]
    process = psutil.Popen([sys.executable, "-c", code, *options], stdout=subprocess.DEVNULL)
    while len(stored_names(settings.out)) < 3 and process.poll() is None:
        time.sleep(0.002)
    workers = process.children()
    process.kill()
    process.wait()
    deadline = time.monotonic() + 30
    while any(map(is_alive, workers)):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    left = Store(settings.out)  # A file that its index does not name yet may be half written, and is dropped.
    earlier = {file: file.stat().st_mtime_ns for file in map(left.file, range(len(left)))}
    store = prepare(settings).store
    assert [info.name for info in store.clips] == sorted(f"run {index}.mp4" for index in range(60))
    assert earlier == {file: file.stat().st_mtime_ns for file in earlier}
    for index in range(60):
        np.testing.assert_equal(store.read(index).arrays(), store.read(0).arrays())


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_full_disk_is_an_error_and_not_a_damaged_clip(settings):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            prepare(settings)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(prepare(settings).store) == 1


def test_a_long_video_is_cut_and_is_made_again_if_a_part_is_lost(settings, make, monkeypatch):
    monkeypatch.setattr(module, "MAX_FRAMES", 6)
    prepare(settings)
    (index,) = settings.out.glob("*/index.jsonl")
    index.write_text("".join(index.read_text().splitlines(keepends=True)[:3]))
    store = prepare(settings).store
    assert [info.length for info in store.clips] == [5] * 4
    assert make.numbers_of(np.concatenate([store.read(part).frames for part in range(4)])) == list(range(0, 40, 2))


def test_other_peoples_folders_are_left_alone(settings, tmp_path):
    prepare(settings)
    with pytest.raises(FileExistsError, match="began with --height 16"):
        prepare(replace(settings, height=32))
    with pytest.raises(FileExistsError, match="did not make it"):
        prepare(replace(settings, out=tmp_path))
    with FileLock(settings.out / ".lock"), pytest.raises(FileExistsError, match="Another process"):
        prepare(settings)


def test_hopeless_input_is_refused(settings, tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(ValueError, match="is empty"):
        prepare(replace(settings, source=str(tmp_path / "empty")))
    assert not settings.out.exists()
    (tmp_path / "train" / "run 0.csv").write_text("LX\n0\n")
    with pytest.raises(ValueError, match=r"No clip .* is usable.*40 frames, 1 rows"):
        prepare(settings)
    for absurd in ({"height": 10**9}, {"width": 0}, {"fps": float("nan")}, {"workers": 0}):
        with pytest.raises(ValueError, match="must be"):
            replace(settings, **absurd)
