import cv2
import numpy as np
import pytest
import torch

from world_model.evaluation import metrics, motion
from world_model.evaluation.outcomes import average_precision

RNG = np.random.default_rng(0)
SCENERY = cv2.resize(RNG.integers(0, 256, (16, 16, 3), np.uint8), (96, 96))


def test_psnr_of_a_known_error():
    frames = torch.zeros(1, 4, 4, 3, dtype=torch.uint8)
    assert metrics.psnr(metrics.squared_error(frames, frames + 51).numpy()) == pytest.approx(20 * np.log10(5))


def test_ssim_equals_the_textbook_formula():
    x, y = SCENERY.astype(float), np.roll(SCENERY, 2, 1) // 2.0

    def blur(values):
        return cv2.GaussianBlur(values, (11, 11), 1.5)[5:-5, 5:-5]

    mean_x, mean_y, c1, c2 = blur(x), blur(y), 6.5025, 58.5225
    above = (2 * mean_x * mean_y + c1) * (2 * (blur(x * y) - mean_x * mean_y) + c2)
    below = (mean_x**2 + mean_y**2 + c1) * (blur(x * x + y * y) - mean_x**2 - mean_y**2 + c2)
    found = metrics.ssim(*(torch.from_numpy(side).byte()[None] for side in (x, y)))
    assert found.item() == pytest.approx((above / below).mean(), abs=1e-4)


def test_objects_are_counted_and_overlapped():
    masks = np.zeros((2, 8, 8), bool)
    masks[0, :2, :2] = masks[0, 5:7, 5:7] = True
    assert metrics.object_count(masks) == 1
    assert metrics.overlap(masks, np.roll(masks, 1, 2)) == pytest.approx(1 / 3)
    assert metrics.overlap(masks[1], masks[1]) is None


def test_average_precision_shares_out_ties():
    events = np.array([True, False, True, False])
    assert average_precision(np.array([0.9, 0.8, 0.7, 0.1]), events) == pytest.approx((1 + 2 / 3) / 2)
    assert average_precision(np.zeros(4), events) == 0.5


@pytest.mark.parametrize("zoom", [1, 4])
def test_drift_is_in_the_frames_own_pixels(zoom):
    def drift(*crops):
        return motion.drift(np.stack([cv2.resize(SCENERY[crop], (64 * zoom,) * 2) for crop in crops])) / zoom

    np.testing.assert_allclose(drift(np.s_[16:80, 16:80], np.s_[17:81, 13:77]), (3, -1, 0), atol=0.3)
    np.testing.assert_allclose(drift(np.s_[16:80, 16:80], np.s_[18:78, 18:78]), (0, 0, 1.6), atol=0.3)
