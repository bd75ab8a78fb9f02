import io
import os
import random
import subprocess
import sys
import tarfile

import cv2
import h5py
import numpy as np
import pytest

from world_model.data import read_clips


def write_chunks(folder, files, count=4, first=0):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, content in files.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            tar.addfile(header, io.BytesIO(content))
    content = archive.getvalue()
    size = len(content.rstrip(b"\0")) // count - 7
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"cross-fps-train_chunk{first + index:04d}.tar" for index in range(count)]
    for index, path in enumerate(paths):
        path.write_bytes(content[index * size :][: size if index < count - 1 else None])
    return paths


def unpack(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def numbers(clips):
    return sorted(int(clip.name[-1]) for clip in clips)


@pytest.mark.parametrize("form", ["chunks", "shuffled chunks", "unpacked", "both"])
def test_crossfps_in_every_form(tmp_path, make, form):
    files = make.crossfps_files()
    if form == "shuffled chunks":
        files = {f"./{name}": files[name] for name in random.Random(0).sample(list(files), len(files))}
    if form != "unpacked":
        write_chunks(tmp_path, files, first=form == "chunks")
    if form in ("unpacked", "both"):
        unpack(tmp_path, files)
    clips = {clip.name: clip for clip in read_clips(tmp_path)}
    assert numbers(read_clips(tmp_path)) == [0, 1, 2, 3, 4]
    clip = clips["eval/clip__3"]
    assert (clip.scene, clip.split, clip.caption, clip.fps, clip.known) == ("Xonotic", "val", "Hall 3", 20, None)
    assert make.numbers_of(clip.frames) == list(range(20))
    np.testing.assert_array_equal(clip.actions, make.random_actions(20, 3))
    assert [numbers(read_clips(tmp_path, split)) for split in ("train", "test", "eval")] == [[0, 1, 2], [4], [3, 4]]
    assert numbers(read_clips(tmp_path, "train", games="halo_infinite")) == [0, 1]
    with pytest.raises(ValueError, match="Its games are Halo Infinite, Xonotic"):
        list(read_clips(tmp_path, games=["Quake"]))


@pytest.mark.parametrize("lost", range(4))
def test_a_missing_chunk_is_named_before_any_work(tmp_path, make, lost):
    write_chunks(tmp_path, make.crossfps_files())[lost].unlink()
    with pytest.raises(
        FileNotFoundError, match=f"Chunk 000{lost} is missing" if lost < 3 else "later chunk is missing"
    ):
        next(read_clips(tmp_path))


def test_a_chunk_cut_short_is_not_taken_for_the_end(tmp_path, make):
    chunk = write_chunks(tmp_path, make.crossfps_files())[1]
    chunk.write_bytes(chunk.read_bytes()[:-3000])
    with pytest.raises(ValueError, match="breaks off in or just before"):
        list(read_clips(tmp_path, on_damage=print))


def test_odd_members_are_skipped_and_nothing_is_unpacked(tmp_path, make):
    files = make.crossfps_files() | {"../outside.txt": b"x", "train/clip__0/metadata.json": b"{"}
    del files["train/clip__1/video.mp4"], files["eval/clip__3/metadata.json"]
    files["train/clip__2/actions.parquet"] = files.pop("train/clip__2/actions_raw.parquet")
    chunks, damaged = write_chunks(tmp_path / "data", files), []
    clips = list(read_clips(chunks[2], on_damage=damaged.append))
    assert {clip.name[-1]: clip.split for clip in clips} == {"2": "train", "3": "val", "4": "test"}
    assert numbers(damaged) == [0, 1]
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "data", *chunks]


def test_a_hub_id_is_read_through_the_hubs_cache(tmp_path, make):
    repository, commit = tmp_path / "datasets--someone--clips", "0" * 40
    unpack(repository, {"refs/main": commit.encode()})
    unpack(repository / "snapshots" / commit, make.crossfps_files())
    code = "import sys, world_model.data as d; print([len(list(d.read_clips(source))) for source in sys.argv[1:]])"
    sources = ["hf://someone/clips", "hf://datasets/someone/clips@main/eval/"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", code, *sources], env=offline, text=True) == "[5, 2]\n"
    with pytest.raises(ValueError, match="Expected hf://owner/name"):
        read_clips("hf://clips")


def write_scene(folder, make, keys=("W", "W", "S+A", "·", "D", "D")):
    folder.mkdir(parents=True)
    (folder / "train.mp4").write_bytes(b"not read")
    with h5py.File(folder / "data.h5", "w") as file:
        for split, length, starts in (("train", 80, np.arange(0, 46, 9)), ("test", 145, np.arange(0, 117, 29))):
            group = file.create_group(f"{folder.name}/{split}")
            pictures = group.create_dataset("video_clip", (length,), h5py.vlen_dtype(np.uint8))
            for index, frame in enumerate(make.numbered_frames(length)):
                pictures[index] = cv2.imencode(".jpg", frame[..., ::-1])[1]
            group["chunk_start_frames"], group["chunk_end_frames_exclusive"] = starts, starts + 29
            group["chunk_keys"] = list(keys[: len(starts)])
            group["chunk_mouse"] = ["←", "→", "·", "↑←", "↓", "·"][: len(starts)]
        file[f"{folder.name}/train/prompt"] = "A café"
        file[f"{folder.name}/test"].attrs["prompt"] = "A street"


def test_pwm_bench_from_its_root_a_category_or_a_scene(tmp_path, make):
    for scene in ("indoor/indoor1", "indoor/indoor2", "gaming/gaming1"):
        write_scene(tmp_path / scene, make)
    sources = ("", "indoor", "indoor/indoor2", "gaming/gaming1/data.h5")
    assert [len(list(read_clips(tmp_path / source))) for source in sources] == [6, 4, 2, 2]
    train, test = read_clips(tmp_path, games="indoor2")
    assert (train.name, train.fps, train.caption, test.caption) == ("indoor2/train", 16, "A café", "A street")
    assert (len(train), len(test), test.split) == (80, 145, "test")
    assert make.numbers_of(train.frames[:60]) == list(range(60))
    assert train.frames[0, 0, 0].tolist() == pytest.approx([255, 0, 0], abs=5)
    sticks = [[0, -1, -1, 0], [0, -1, 1, 0], [-1, 1, 0, 0], [0, 0, -1, -1], [1, 0, 0, 1], [1, 0, 0, 0], [0] * 4]
    np.testing.assert_array_equal(train.actions[:, :4], np.repeat(sticks, [19, 9, 9, 9, 9, 19, 6], 0))
    np.testing.assert_array_equal(test.actions[:, :4], np.repeat(sticks[:5], 29, 0))
    assert train.known.sum(0).tolist() == [74] * 4 + [0] * 6
    assert not train.actions[:, 4:].any()


def test_damaged_scenes_are_named(tmp_path, make):
    write_scene(tmp_path / "indoor1", make, keys="WWWWWQ")
    unpack(tmp_path, {"indoor2/data.h5": b"version https://git-lfs"})
    damaged = []
    assert [clip.name for clip in read_clips(tmp_path, on_damage=damaged.append)] == ["indoor1/test"]
    assert "indoor1/train: Unknown token 'Q'" in str(damaged[0])
    assert "indoor2/data.h5: It cannot be read as HDF5" in str(damaged[1])
