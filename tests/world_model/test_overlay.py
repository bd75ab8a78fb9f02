import numpy as np
import pytest

from world_model.media.overlay import ACTIVE, draw_pad

FRAME = np.full((240, 416, 3), 90, np.uint8)


def lit_centre(control, value=1.0):
    """The (x, y) of what lights up under one control."""
    rows, columns = (draw_pad(FRAME, value * np.eye(10)[control]) == ACTIVE).all(-1).nonzero()
    return np.array([columns.mean(), rows.mean()])


@pytest.mark.parametrize("control", range(4))
def test_a_stick_moves_its_knob_along_its_own_axis(control):
    shift = lit_centre(control) - lit_centre(control, -1.0)
    assert shift[control % 2] > 10
    assert abs(shift[1 - control % 2]) < 1
    assert (lit_centre(control)[0] > 208) == (control >= 2)


def test_buttons_light_up_in_pad_order():
    assert (np.diff([lit_centre(control)[0] for control in range(4, 10)]) > 10).all()


def test_an_idle_pad_lights_nothing_and_leaves_the_frame_alone():
    drawn = draw_pad(FRAME, np.array([0.0] * 4 + [-1.0] * 6))
    assert not (drawn == ACTIVE).all(-1).any()
    assert (drawn[:150] == 90).all()
    assert (FRAME == 90).all()
