import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from world_model.data import Clip, StoreWriter, read_clips
from world_model.data.recording import ActionTable, Footage, Recording
from world_model.data.resampling import Conversion, make_clips
from world_model.data.sources.finding import find_recordings


def is_red(pixel):
    return np.abs(pixel.astype(int) - (255, 0, 0)).max() < 12


@pytest.mark.parametrize(
    ("name", "container"), [("Été 1.MP4", "mp4"), ("a.mkv", "matroska"), ("a:b.mov", "mov"), ("a.avi", "avi")]
)
def test_a_video_beside_its_table(tmp_path, make, name, container):
    video = tmp_path / "my footage" / name
    actions = make.own(video, fps=30, container=container)
    video.with_name(f"._{name}").write_bytes(b"left by macOS")
    for source in (tmp_path, video):
        (clip,) = read_clips(source)
        assert (clip.fps, clip.frames.shape, clip.terminated) == (30, (20, 32, 48, 3), None)
        assert make.numbers_of(clip.frames) == list(range(20))
        assert is_red(clip.frames[0, 0, 0])
        np.testing.assert_array_equal(clip.actions, actions)


def test_endings_split_a_video_into_episodes(tmp_path, make):
    rows = np.arange(20)
    make.own(tmp_path / "run.mp4", columns={"Reward": rows, "terminated": rows == 6, "truncated": rows == 11})
    clips = list(read_clips(tmp_path))
    assert [(len(clip), clip.terminated) for clip in clips] == [(7, True), (5, False), (8, False)]
    assert clips[1].rewards.tolist() == make.numbers_of(clips[1].frames) == [7, 8, 9, 10, 11]


def test_variable_rate_video_keeps_frames_and_actions_together(tmp_path, make):
    milliseconds = np.cumsum([0] + [50] * 6 + [25] * 4 + [100] * 2 + [50] * 3 + [9000] + [50] * 3).tolist()
    actions = np.zeros((20, 10))
    actions[:, 0], actions[7, 4] = np.arange(20) / 32, 1
    make.own(tmp_path / "run.mp4", actions=actions, milliseconds=milliseconds)
    before_pause, after_pause = read_clips(tmp_path)
    assert before_pause.fps == pytest.approx(20)
    assert make.numbers_of(before_pause.frames) == [0, 1, 2, 3, 4, 5, 6, 8, 10, 10, 11, 11, 12, 13, 14, 15]
    assert (before_pause.actions[5:11, 0] * 32).tolist() == [5, 6.5, 8.5, 10, 10, 11]
    assert np.flatnonzero(before_pause.actions[:, 4]).tolist() == [6]
    assert make.numbers_of(after_pause.frames) == [16, 17, 18, 19]


@pytest.mark.parametrize("turns", [0, 1, 2, 3])
def test_odd_sized_and_rotated_video_comes_out_upright(tmp_path, make, turns):
    frames = np.rot90(make.numbered_frames(4, (33, 47)), -turns, (1, 2))
    make.own(tmp_path / "phone.mp4", 4, frames=frames, rotation=90 * turns)
    (recording,) = find_recordings(tmp_path)
    for size in (None, (16, 16)):
        (clip,) = make_clips(recording, Conversion(size=size))
        assert clip.frames.shape[1:3] == (size or (33, 47))
        assert is_red(clip.frames[0, 0, 0])


def test_wide_pixels_are_made_square(tmp_path, make):
    make.own(tmp_path / "dv.mp4", pixel_shape=2)
    assert next(read_clips(tmp_path)).frames.shape[1:3] == (32, 96)


def test_damage_is_named(tmp_path, make):
    noise = np.random.default_rng(0).integers(0, 256, (20, 32, 48, 3), np.uint8)
    for name in ("good", "alone", "cut", "holed", "text"):
        make.own(tmp_path / f"{name}.mp4", frames=noise)
    make.own(tmp_path / "short.mp4", actions=make.random_actions(9))
    content = (tmp_path / "good.mp4").read_bytes()
    (tmp_path / "alone.csv").unlink()
    (tmp_path / "cut.mp4").write_bytes(content[: len(content) // 2])
    (tmp_path / "holed.mp4").write_bytes(content[:20_000] + bytes(9000) + content[29_000:])
    (tmp_path / "text.mp4").write_text("ffconcat version 1.0\nfile good.mp4\n")
    damaged = []
    assert [clip.name for clip in read_clips(tmp_path, on_damage=damaged.append)] == ["good.mp4"]
    causes = ["no action table", "cannot be read", "is damaged", "20 frames, 9 rows", "cannot be read"]
    assert [cause in damage.cause for cause, damage in zip(causes, damaged, strict=True)] == [True] * 5
    with pytest.raises(ValueError, match=r"alone\.mp4: It has no action table"):
        list(read_clips(tmp_path))


def test_absent_and_empty_sources_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="No footage at"):
        read_clips(tmp_path / "absent")
    with pytest.raises(ValueError, match="is empty"):
        list(read_clips(tmp_path))
    with pytest.raises(ValueError, match="Unknown split"):
        read_clips(tmp_path, "dev")


def test_a_store_reads_as_it_was_written(tmp_path, make):
    frames = make.numbered_frames(9)
    labels = {"rewards": np.arange(9), "masks": frames[..., 0] == 255, "blind": np.arange(9) < 4, "terminated": True}
    written = Clip(frames, make.random_actions(9), 8.75, "one", "hall", "test", "A hall", "script", **labels)
    StoreWriter(tmp_path).add(written)
    (clip,) = read_clips(tmp_path, "test")
    assert clip.info == written.info
    np.testing.assert_equal(clip.arrays(), written.arrays())
    (half,) = make_clips(next(find_recordings(tmp_path)), Conversion(size=(16, 24)))
    np.testing.assert_array_equal(half.masks, written.masks[:, ::2, ::2])


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    count=st.integers(1, 80),
    source_fps=st.sampled_from([16, 20, 29.97, 60]),
    fps=st.sampled_from([4, 8.75, 16, 20, 30]),
    max_frames=st.integers(2, 50),
    seed=st.integers(0, 99),
    splits=st.sampled_from([None, ("train", "val")]),
)
def test_retiming_loses_no_press_reward_or_ending(count, source_fps, fps, max_frames, seed, splits):
    rng = np.random.default_rng(seed)
    actions = np.hstack([rng.uniform(-1, 1, (count, 4)), rng.random((count, 6)) < 0.1]).astype(np.float32)
    table = ActionTable(actions, np.ones((count, 10), bool), rng.random(count), rng.random(count) < 0.05)

    def frames(numbers, size, threads):
        return (np.full((1, 1, 3), number, np.uint8) for number in numbers)

    footage = Footage(np.arange(count + 1) / source_fps, source_fps, table, frames, (1, 1))
    clips = list(
        make_clips(Recording("run", lambda: footage), Conversion(fps=fps, max_frames=max_frames, splits=splits))
    )
    shown = np.concatenate([clip.frames[:, 0, 0, 0] for clip in clips]).tolist()
    assert shown[0] == 0
    assert abs(len(shown) - count * fps / source_fps) <= table.endings.sum() + 3
    for row, start, stop in zip(
        np.concatenate([clip.actions for clip in clips]), shown, [*shown[1:], count], strict=True
    ):
        covered = actions[start : max(stop, start + 1)]
        np.testing.assert_allclose(row, [*covered[:, :4].mean(0), *covered[:, 4:].max(0)], atol=1e-5)
    assert sum(clip.rewards.sum() for clip in clips) == pytest.approx(table.rewards.sum(), rel=1e-5)
    assert sum(clip.terminated for clip in clips) == table.endings.sum()
    assert max(map(len, clips)) <= max_frames
    assert len({clip.name for clip in clips}) == len(clips)
