"""What becomes of the picture: in `prepare`, and in a player that must see the same."""

import json

import av
import numpy as np
import pytest

from agents.policy import PolicyPlayer
from agents.policy.network import blank_policy
from world_model.data import read_clips
from world_model.data.prepare import PrepareSettings, prepare
from world_model.data.reading import Habitat


@pytest.mark.parametrize(
    ("options", "corners"),
    [
        ({}, [0, 7, 24, 31]),
        ({"centre_crop": True}, [2, 5, 26, 29]),
        ({"crop": (0.5, 0, 0.5, 0.75)}, [4, 7, 20, 23]),
        ({"blank": ((0.75, 0.5, 0.25, 0.5),)}, [0, 7, 24, None]),
    ],
)
def test_the_player_frames_a_picture_as_prepare_did(tmp_path, make, options, corners):
    tiles = np.random.default_rng(0).integers(40, 220, (4, 8, 3), np.uint8)
    picture = tiles.repeat(45, 0).repeat(45, 1)
    make.own(tmp_path / "train" / "run.mp4", 4, frames=np.stack([picture] * 4))
    store = prepare(PrepareSettings(str(tmp_path / "train"), tmp_path / "store", workers=1, **options)).store
    stored = store.read(0).frames[0].astype(int)
    expected = [(0, 0, 0) if tile is None else tiles.reshape(-1, 3)[tile] for tile in corners]
    np.testing.assert_allclose(stored[[1, 1, -2, -2], [1, -2, 1, -2]], expected, atol=4)
    policy = blank_policy()
    policy.settle(Habitat(store.reading, store.frame_size, store.fps))
    assert np.abs(PolicyPlayer(policy).frame(picture) - stored).mean() < 1.5


def test_a_region_in_pixels_is_refused():
    with pytest.raises(ValueError, match="Divide pixels"):
        PrepareSettings("a", "b", crop=(0, 0, 1280, 600))


def test_a_controller_overlay_is_painted_over(tmp_path, make):
    make.own(tmp_path / "video.mp4", frames=np.full((20, 32, 48, 3), 200, np.uint8))
    notes = {"original_video": {"resolution": [64, 96]}, "bbox_controller_overlay": [60, 40, 24, 24]}
    (tmp_path / "metadata.json").write_text(json.dumps(notes))
    dark = next(read_clips(tmp_path)).frames.max((0, 3)) == 0
    assert dark[20:, 30:42].all() and dark.sum() == 12 * 12


@pytest.mark.parametrize(
    ("yuv", "layout", "tags", "expected"),
    [
        ((573, 512, 512), "yuv420p10le", {"colorspace": 9, "color_primaries": 9, "color_trc": 16}, (253, 253, 253)),
        ((81, 121, 197), "yuv420p", {}, (200, 40, 60)),
    ],
    ids=["HDR10 white", "untagged HD"],
)
def test_colours_are_what_a_video_player_shows(tmp_path, yuv, layout, tags, expected):
    with av.open(str(tmp_path / "a.mp4"), "w") as file:
        stream = file.add_stream("libx264", 30, options={"preset": "ultrafast", "qp": "1"})
        stream.codec_context.width, stream.codec_context.height, stream.codec_context.pix_fmt = 1280, 720, layout
        frame, kind = av.VideoFrame(1280, 720, layout), np.dtype(np.uint16 if tags else np.uint8)
        for plane, value in zip(frame.planes, yuv, strict=True):
            plane.update(np.full(plane.buffer_size // kind.itemsize, value, kind).tobytes())
        for name, value in tags.items():
            setattr(stream.codec_context, name, value), setattr(frame, name, value)
        file.mux(stream.encode(frame)), file.mux(stream.encode())
    (tmp_path / "a.csv").write_text("RX\n0\n")
    np.testing.assert_allclose(next(read_clips(tmp_path)).frames[0, 360, 640], expected, atol=4)


def test_a_title_that_is_not_utf_8_does_no_harm(tmp_path, make):
    make.own(tmp_path / "a.mp4")
    content = (tmp_path / "a.mp4").read_bytes()
    assert b"VideoHandler" in content
    (tmp_path / "a.mp4").write_bytes(content.replace(b"VideoHandler", "Vidéo écran!".encode("latin-1")))
    assert sum(map(len, read_clips(tmp_path))) == 20
