import errno
import json
import multiprocessing
import pickle
import resource
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from world_model.data import Clip, ClipInfo, Store, StoreWriter, is_held_out


def labelled_clip(seed, length=20, name=None):
    rng = np.random.default_rng(seed)
    return Clip(
        frames=rng.integers(0, 256, (length, 64, 48, 3), np.uint8),
        actions=np.hstack([rng.uniform(-1, 1, (length, 4)), rng.integers(0, 2, (length, 6))]),
        fps=8.75,
        name=f"clip {seed:05d}" if name is None else name,
        scene="hall",
        caption="Un café [red]\nsecond line",
        player="random",
        known=rng.random((length, 10)) < 0.9,
        rewards=rng.random(length),
        terminated=np.True_,
        masks=rng.random((length, 64, 48)) < 0.1,
        blind=rng.random(length) < 0.3,
    )


def assert_same(got, expected):
    assert got.info == expected.info
    np.testing.assert_equal(got.arrays(), expected.arrays())


def write_forever(path, first_seed):
    with StoreWriter(path) as writer:
        for seed in range(first_seed, first_seed + 10_000):
            writer.add(labelled_clip(seed))


def test_clips_come_back_whole_and_in_runs(tmp_path):
    with StoreWriter(tmp_path) as first, StoreWriter(tmp_path) as second:
        first.add(labelled_clip(2))
        second.add(labelled_clip(1))
        first.add(labelled_clip(0))
    store = pickle.loads(pickle.dumps(Store(tmp_path)))
    assert (store.frame_size, store.fps, len(store)) == ((64, 48), 8.75, 3)
    for seed in range(3):
        assert_same(store.read(seed), labelled_clip(seed))
    assert_same(store.read(1, 3, 17), labelled_clip(1).cut(3, 17))
    assert store.read(1, 3, 17).terminated is False
    assert store.read(1, 15, 99).terminated is True
    with pytest.raises(ValueError, match="No frames from 20"):
        store.read(1, 20)


def test_absent_labels_stay_absent_and_nameless_clips_get_distinct_names(tmp_path):
    bare = Clip(np.zeros((2, 4, 4, 3), np.uint8), np.zeros((2, 10)), 20)
    with StoreWriter(tmp_path) as writer:
        writer.add(bare)
        writer.add(bare)
    store = Store(tmp_path)
    assert set(store.read(0).arrays()) == {"frames", "actions"}
    assert store.read(0).terminated is None
    assert store.clips[0].name != store.clips[1].name


def test_jpeg_frames_keep_their_order_and_colours(tmp_path):
    colours = np.random.default_rng(0).integers(0, 256, (9, 1, 1, 3), np.uint8)
    clip = Clip(np.tile(colours, (1, 32, 48, 1)), np.zeros((9, 10)), 20)
    StoreWriter(tmp_path, jpeg=True).add(clip)
    np.testing.assert_allclose(Store(tmp_path).read(0, 2, 7).frames, clip.frames[2:7].astype(int), atol=2)


def test_killed_writers_leave_only_whole_clips(tmp_path):
    context = multiprocessing.get_context("fork")
    writers = [context.Process(target=write_forever, args=(tmp_path, seed)) for seed in (0, 10_000, 20_000)]
    for writer in writers:
        writer.start()
    while len(list(tmp_path.glob("*/*.h5"))) < 15 and all(writer.is_alive() for writer in writers):
        time.sleep(0.01)
    for writer in writers:
        writer.kill()
        writer.join()
    with next(tmp_path.glob("*/index.jsonl")).open("a") as index:
        index.write('{"file": "0000')
    store = Store(tmp_path)
    assert len(store) >= 12
    for index, info in enumerate(store.clips):
        assert_same(store.read(index), labelled_clip(int(info.name.split()[1])))


@pytest.mark.parametrize("too_large", [{"length": 200}, {"length": 1, "name": "x" * 200_000}], ids=["clip", "index"])
def test_a_failed_write_harms_neither_earlier_nor_later_clips(tmp_path, too_large):
    writer = StoreWriter(tmp_path)
    writer.add(labelled_clip(0))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError) as failure:
            writer.add(labelled_clip(1, **too_large))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert failure.value.errno == errno.EFBIG
    writer.add(labelled_clip(2))
    store = Store(tmp_path)
    assert len(store) == 2
    assert_same(store.read(0), labelled_clip(0))
    assert_same(store.read(1), labelled_clip(2))


def test_unusable_stores_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="No store"):
        Store(tmp_path / "absent")
    with pytest.raises(ValueError, match="no stored clips"):
        Store(tmp_path)
    StoreWriter(tmp_path).add(labelled_clip(0))
    with pytest.raises(ValueError, match=r"64x48 at 8\.75 fps with 64x48 at 20 fps"):
        StoreWriter(tmp_path).add(replace(labelled_clip(1), fps=20))
    next(tmp_path.glob("*/*.h5")).write_bytes(b"rubbish")
    with pytest.raises(ValueError, match="clip 00000, is damaged"):
        Store(tmp_path).read(0)
    next(tmp_path.glob("*/index.jsonl")).write_text(json.dumps({"format_version": 3}) + "\n")
    with pytest.raises(ValueError, match="version"):
        Store(tmp_path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"actions": np.zeros((19, 10))}, "20 frames, 19 actions"),
        ({"actions": np.full((20, 10), -1)}, "buttons of 0 or 1"),
        ({"actions": np.full((20, 10), np.nan)}, "sticks in"),
        ({"frames": np.zeros((20, 64, 48, 3))}, "uint8"),
        ({"masks": np.zeros((20, 8, 8))}, "masks of shape"),
        ({"fps": 0}, "frame rate"),
    ],
)
def test_a_clip_refuses_inconsistent_parts(change, cause):
    with pytest.raises(ValueError, match=cause):
        replace(labelled_clip(0), **change)


def test_held_out_follows_the_split_or_else_the_name():
    info = labelled_clip(0).info
    assert [is_held_out(replace(info, split=split), 0.5) for split in ("train", "val", "test")] == [False, True, True]
    assert 240 < sum(is_held_out(replace(info, name=f"episode {index}")) for index in range(10_000)) < 360


def test_the_package_does_not_import_torch():
    code = "import sys, world_model.data, world_model.media.animation; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_store_of_format_1_still_opens():
    store = Store(Path(__file__).parent / "store-v1")
    jpeg, lossless = store.read(0), store.read(1)
    assert lossless.info == ClipInfo("lossless", "hall", "val", "A café", "random", 3, 8.75, True, True, True)
    for clip in (jpeg, lossless):
        assert clip.frames.mean((1, 2, 3)).tolist() == [0, 40, 80]
        np.testing.assert_array_equal(clip.actions, np.eye(3, 10, 3))
    np.testing.assert_array_equal(lossless.known, np.eye(3, 10, 3))
    assert (lossless.rewards.tolist(), lossless.blind.tolist()) == ([0, 1, 2], [True, False, True])
    assert lossless.masks.mean((1, 2)).tolist() == [0, 0, 1]
