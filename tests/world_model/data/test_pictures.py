import io

import av
import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from world_model.media.animation import log_animation, write_gif, write_video
from world_model.media.images import load_image

GREY = np.random.default_rng(0).integers(0, 256, (12, 16), np.uint8)
RGB = np.dstack([GREY] * 3)
FRAMES = [np.full((15, 21, 3), (40 * step, 90, 200), np.uint8) for step in range(5)]


def test_the_centre_is_cropped_then_resized_bicubically():
    expected = Image.fromarray(RGB[:, 2:14]).resize((8, 8), Image.Resampling.BICUBIC)
    np.testing.assert_array_equal(load_image(RGB, (8, 8)), expected)
    np.testing.assert_array_equal(load_image(RGB, (5, 16)), RGB[3:8])


@pytest.mark.parametrize(
    "array", [GREY, GREY.astype(np.uint16) * 257, np.dstack([RGB, np.full_like(GREY, 255)])], ids=["8", "16", "alpha"]
)
def test_every_kind_of_png_gives_the_same_frame(tmp_path, array):
    Image.fromarray(array).save(tmp_path / "é p.PNG")
    for source in (tmp_path / "é p.PNG", array, RGB / 255):
        np.testing.assert_array_equal(load_image(source, (12, 16)), RGB)


def test_hidden_colours_stay_hidden():
    assert not load_image(np.dstack([RGB, np.zeros_like(GREY)]), (12, 16)).any()


def test_a_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RGB)).save(tmp_path / "photo.png", exif=exif)
    np.testing.assert_array_equal(load_image(tmp_path / "photo.png", (12, 16)), RGB)


def test_bad_pictures_are_named(tmp_path):
    (tmp_path / "text.png").write_text("hello")
    with pytest.raises(ValueError, match=r"text\.png as a picture"):
        load_image(tmp_path / "text.png", (8, 8))
    with pytest.raises(FileNotFoundError, match="No picture"):
        load_image(tmp_path / "absent.png", (8, 8))
    with pytest.raises(ValueError, match="shape"):
        load_image(RGB.transpose(2, 0, 1), (8, 8))
    with pytest.raises(ValueError, match="from 0 to 1"):
        load_image(RGB.astype(float), (8, 8))


def test_an_odd_sized_video_plays_at_its_rate(tmp_path):
    write_video(tmp_path / "out.mp4", iter(FRAMES), 8.75)
    with av.open(tmp_path / "out.mp4") as container:
        stream = container.streams.video[0]
        assert (stream.codec_context.name, stream.average_rate) == ("h264", 8.75)
        frames = [frame.to_ndarray(format="rgb24")[:15, :21] for frame in container.decode(stream)]
    np.testing.assert_allclose(frames, np.array(FRAMES, int), atol=6)


def test_a_failed_video_leaves_nothing(tmp_path):
    with pytest.raises(ValueError, match="every frame"):
        write_video(tmp_path / "out.mp4", [*FRAMES, RGB], 20)
    assert not list(tmp_path.iterdir())


def test_gifs_reach_a_file_and_tensorboard(tmp_path):
    from torch.utils.tensorboard import SummaryWriter

    write_gif(tmp_path / "out.gif", FRAMES, 10)
    with SummaryWriter(tmp_path) as writer:
        log_animation(writer, "dream", FRAMES, 10, step=7)
    (event,) = EventAccumulator(str(tmp_path)).Reload().Images("dream")
    assert event.step == 7
    assert event.encoded_image_string == (tmp_path / "out.gif").read_bytes()
    gif = Image.open(io.BytesIO(event.encoded_image_string))
    assert (gif.n_frames, gif.info["duration"]) == (5, 100)
