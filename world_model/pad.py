"""The ten controls, in the order that the released checkpoint was trained on.

Sticks lie in [-1, 1]: +LX moves right, -LY forward, +RX turns right, +RY looks down. Buttons are 0 or 1.
"""

from typing import Any

CONTROLS = ("LX", "LY", "RX", "RY", "RT", "LT", "A", "R3", "X", "Y")
LX, LY, RX, RY, FIRE, AIM, JUMP, MELEE, RELOAD, SWITCH = range(len(CONTROLS))

STICKS = slice(0, 4)
BUTTONS = slice(4, 10)
SIDEWAYS = slice(LX, RX + 1, RX - LX)  # LX and RX, which a mirror turns round

# CrossFPS names the same controls by these columns; each stick column holds an [x, y] pair.
STICK_COLUMNS = ("j_left", "j_right")
BUTTON_COLUMNS = ("right_trigger", "left_trigger", "south", "right_thumb", "west", "north")


def goes_both_ways(actions: Any) -> bool:
    """Whether footage with these actions, an array or a tensor (n, 10), has a left for each right."""
    return bool(((actions[:, SIDEWAYS] < 0).any(0) == (actions[:, SIDEWAYS] > 0).any(0)).all())
