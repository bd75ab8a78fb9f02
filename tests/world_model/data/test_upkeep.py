"""The split is decided once, and a store stays true to its source when `prepare` runs again."""

import json
import os
import shutil
from dataclasses import replace

import av
import h5py
import numpy as np
import pytest

from world_model.data import Clip, Store, StoreWriter, is_held_out, read_clips
from world_model.data.prepare import PrepareSettings, prepare
from world_model.media.framing import Framing


@pytest.fixture
def source(tmp_path, make):
    make.own(tmp_path / "footage" / "run.mp4", 60, fps=10)
    return tmp_path / "footage"


@pytest.fixture
def plan(source, tmp_path):
    return PrepareSettings(str(source), tmp_path / "store", 16, 16, fps=10, workers=1)


def splits(store):
    return [(info.name.partition("#")[0], info.split, info.length) for info in store.clips]


def test_one_short_video_holds_out_the_same_frames_in_the_folder_and_in_the_store(plan, source, make):
    prepare(plan)
    for place in (source, source / "run.mp4", plan.out):
        held_out, trained = (
            [make.numbers_of(clip.frames) for clip in read_clips(place, split)] for split in ("eval", "train")
        )
        assert held_out == [list(range(27, 33))] and trained == [list(range(27)), list(range(33, 60))]
    assert [len(clip) for clip in read_clips(source)] == [60]


def test_a_store_keeps_its_split_when_it_is_prepared_again(tmp_path, make, monkeypatch):
    monkeypatch.setattr("world_model.data.prepare.MAX_FRAMES", 2)
    for number in range(60):
        StoreWriter(tmp_path / "old").add(Clip(make.numbered_frames(4), np.zeros((4, 10)), 10, f"clip {number}"))
    expected = {info.name for info in Store(tmp_path / "old").clips if is_held_out(info)}
    store = prepare(PrepareSettings(str(tmp_path / "old"), tmp_path / "new", 8, 8, 10, workers=1)).store
    assert expected and {info.name.partition("#")[0] for info in store.clips if is_held_out(info)} == expected


@pytest.mark.parametrize("notes", [{"Split": "test"}, {"split": "test "}, {"split": "Valid"}])
def test_a_split_is_read_however_it_is_typed(source, notes):
    (source / "run.json").write_text(json.dumps(notes))
    assert [is_held_out(clip) for clip in read_clips(source, "eval")] == [True]
    (source / "run.json").write_text('{"split": "holdout"}')
    with pytest.raises(ValueError, match="'holdout', which is none of"):
        list(read_clips(source))


def test_a_video_moved_to_val_leaves_the_training_data(plan, source):
    prepare(plan)
    (source / "val").mkdir()
    for name in ("run.mp4", "run.csv"):
        (source / name).rename(source / "val" / name)
    assert splits(prepare(plan).store) == [("val/run.mp4", "val", 60)]
    assert len(list(plan.out.glob("*/*.h5"))) == 1
    assert next(read_clips(source / "val")).split == "val"


def test_a_remuxed_video_is_stored_once_and_a_deleted_one_stays(plan, source):
    (source / "run.mp4").rename(source / "run.mkv")
    prepare(plan)
    shutil.copy(source / "run.mkv", source / "run.mp4")
    assert {name for name, *_ in splits(prepare(plan).store)} == {"run.mp4"}
    for suffix in ("mp4", "csv"):
        (source / f"other.{suffix}").write_bytes((source / f"run.{suffix}").read_bytes())
    for file in source.glob("run.*"):
        file.unlink()
    assert {name for name, *_ in splits(prepare(plan).store)} == {"run.mp4", "other.mp4"}


def test_a_changed_source_and_a_truncated_clip_are_mended(plan, source, make):
    store = prepare(plan).store
    store.file(0).write_bytes(store.file(0).read_bytes()[:-200])
    assert len(prepare(plan).store.read(0)) == 27
    actions = make.own(source / "run.mp4", 60, actions=make.random_actions(60, seed=1), fps=10)
    store = prepare(plan).store
    np.testing.assert_array_equal(np.concatenate([store.read(clip).actions for clip in range(len(store))]), actions)


def test_a_skipped_video_leaves_nothing(plan, source, make):
    noise = np.random.default_rng(0).integers(0, 256, (60, 32, 48, 3), np.uint8)
    make.own(source / "holed.mp4", 60, frames=noise, fps=10)
    content = (source / "holed.mp4").read_bytes()
    hole = 3 * len(content) // 4
    (source / "holed.mp4").write_bytes(content[:hole] + bytes(9000) + content[hole + 9000 :])
    (source / "backup.tar").write_text("not an archive")
    (source / "gone.mp4").symlink_to(source / "nowhere")
    (source / "gone.csv").write_text("RX\n0\n")
    summary = prepare(plan)
    assert sorted(damage.name for damage in summary.findings.damaged) == ["backup.tar", "gone.mp4", "holed.mp4"]
    assert {name for name, *_ in splits(summary.store)} == {"run.mp4"} and len(list(plan.out.glob("*/*.h5"))) == 3


def test_a_video_cut_between_key_frames_yields_no_frame(tmp_path, make):
    with av.open(str(tmp_path / "a.mkv"), "w") as file:
        stream = file.add_stream("libx264", 20, options={"g": "10", "bf": "0", "sc_threshold": "0"})
        stream.codec_context.height, stream.codec_context.width = 32, 48
        frames = (av.VideoFrame.from_ndarray(frame, format="rgb24") for frame in make.numbered_frames(40))
        file.mux([packet for frame in (*frames, None) for packet in stream.encode(frame)][3:])
    (tmp_path / "a.csv").write_text("RX,done\n" + "0,1\n" * 37)
    with pytest.raises(ValueError, match="cut between key frames"):
        next(read_clips(tmp_path))


def test_a_dropped_frame_does_not_change_the_rate(tmp_path, make):
    with av.open(str(tmp_path / "a.mkv"), "w") as file:
        stream = file.add_stream("libx264", 60)
        stream.codec_context.height, stream.codec_context.width = 32, 48
        for number, pixels in enumerate(make.numbered_frames(60)):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts = number + (number >= 30)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    (tmp_path / "a.csv").write_text("RX\n" + "0\n" * 60)
    (clip,) = read_clips(tmp_path)
    assert (clip.fps, len(clip)) == (60, 61)


def test_a_store_of_0_1_0_keeps_its_crop_and_its_clips(plan, source, make):
    StoreWriter(plan.out).add(Clip(make.numbered_frames(60, (16, 16)), np.zeros((60, 10)), 10, "run.mp4"))
    (index,) = plan.out.glob("*/index.jsonl")
    index.write_text('{"format_version": 1, "frame_size": [16, 16], "fps": 10}\n' + index.read_text().split("\n", 1)[1])
    (plan.out / "prepared.json").write_text(json.dumps({"source": str(source), "height": 16, "width": 16, "fps": 10}))
    make.own(source / "val" / "new.mp4", 20, fps=10)
    os.utime(source / "run.mp4", (1, 1))
    for _ in range(2):
        store = prepare(plan).store
        assert splits(store) == [("run.mp4", None, 60), ("val/new.mp4", "val", 20)]
    assert store.reading.framing == Framing(aspect=1) and (store.read(1).frames[0, 0, :, 0] > 128).sum() == 4
    assert str(source.parent) not in (plan.out / "prepared.json").read_text()
    with pytest.raises(FileExistsError, match="--c"):
        prepare(replace(plan, crop=(0, 0, 0.5, 1)))


@pytest.mark.parametrize("trick", ["storage", "link", "virtual", "index"])
def test_a_store_reads_nothing_outside_itself(tmp_path, trick):
    frames = np.zeros((2, 8, 8, 3), np.uint8)
    (tmp_path / "note").write_bytes(b"private " * 99)
    with h5py.File(tmp_path / "other.h5", "w") as other:
        other["frames"], other["actions"] = frames + 1, np.zeros((2, 10))
    StoreWriter(tmp_path / "store").add(Clip(frames, np.zeros((2, 10)), 10, "a"))
    (index,) = tmp_path.glob("store/*/index.jsonl")
    with h5py.File(index.with_name("000000.h5"), "r+") as file:
        del file["frames"]
        if trick == "storage":
            file.create_dataset("frames", frames.shape, "u1", external=[(str(tmp_path / "note"), 0, frames.size)])
        elif trick == "link":
            file["frames"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "frames")
        elif trick == "virtual":
            layout = h5py.VirtualLayout(frames.shape, "u1")
            layout[:] = h5py.VirtualSource(str(tmp_path / "other.h5"), "frames", frames.shape)
            file.create_virtual_dataset("frames", layout)
        else:
            index.write_text(index.read_text().replace("000000.h5", "../../other.h5"))
    with pytest.raises(ValueError, match=r"outside it|links are not followed|its own folder"):
        list(read_clips(tmp_path / "store"))


def test_a_folder_of_unknown_files_is_not_called_empty(tmp_path):
    (tmp_path / "play.npz").touch()
    with pytest.raises(ValueError, match=r"no footage in a known layout, only files of the kinds \.npz"):
        list(read_clips(tmp_path))
