"""What each column of a log means: the pad's own names, the usual shooter bindings, and a user's changes to them."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path

from world_model.data.reading import KEYS, MOUSE, PAD
from world_model.pad import BUTTON_COLUMNS, BUTTONS, CONTROLS, STICK_COLUMNS, STICKS
from world_model.runtime.errors import InputError

Bindings = Mapping[str, Sequence[str]]

# Names are compared without case and punctuation.
KEYBOARD = {
    "forward": "w forward forwards move_forward",
    "back": "s back backward backwards move_back move_backward",
    "left": "a left move_left strafe_left",
    "right": "d right move_right strafe_right",
    "turn_left": "turn_left look_left arrow_left left_arrow",
    "turn_right": "turn_right look_right arrow_right right_arrow",
    "look_up": "look_up",
    "look_down": "look_down",
    "fire": "fire shoot attack click left_click click_left lclick lmb mouse1 m1 mouse_left left_mouse mouse_l "
    "left_mouse_button mouse_button_left mouse_left_button left_button button_left",
    "aim": "aim ads zoom attack2 right_click click_right rclick rmb mouse2 m2 mouse_right right_mouse mouse_r "
    "right_mouse_button mouse_button_right mouse_right_button right_button button_right",
    "jump": "space spacebar jump",
    "melee": "v melee middle_click mmb mouse3 mouse_middle",
    "reload": "r reload",
    "switch": "q switch switch_weapon weapon_switch next_weapon",
    "mouse_dx": "mouse_dx dx delta_x mouse_delta_x mouse_move_x movement_x mouse_rel_x mouse_x_delta",
    "mouse_dy": "mouse_dy dy delta_y mouse_delta_y mouse_move_y movement_y mouse_rel_y mouse_y_delta",
}
GAMEPAD = {name: name for name in PAD} | {
    control: f"{control} {column}" for control, column in zip(CONTROLS[BUTTONS], BUTTON_COLUMNS, strict=True)
}
ANY_DEVICE = {
    "time": "timestamp time t ts elapsed elapsed_time unix_time epoch seconds ms millis milliseconds datetime",
    "reward": "reward rewards",
    "terminated": "terminated terminal done ending endings",
    "truncated": "truncated",
}
MEANINGS = (*KEYS, *MOUSE, *PAD, *ANY_DEVICE, "ignore")
AXES = (*MOUSE, *CONTROLS[STICKS])
LETTERS = ("a", "x", "y")  # buttons of the pad, but also keys and a cursor's coordinates
DECORATION = re.compile(r"(?:keyboard|key|kb|btn|button|is|vk){0,2}(.+?)(?:key|pressed|held|down|state)?")
TIME_UNIT = re.compile(
    r"(?:timestamp|time|t|ts|elapsed|unix|unixtime|epoch|)(s|sec|secs|seconds|ms|millis|milliseconds|us|ns)"
)


def plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _by_name(meanings: Mapping[str, str]) -> dict[str, str]:
    return {plain(name): meaning for meaning, names in meanings.items() for name in names.split()}


_KEYBOARD, _GAMEPAD, _ANY_DEVICE = map(_by_name, (KEYBOARD, GAMEPAD, ANY_DEVICE))


def read_bindings(path: Path) -> dict[str, list[str]]:
    """A TOML file of `meaning = "column"` or `meaning = ["column", ...]`."""
    try:
        entries = tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise InputError(f'{path} is not TOML in UTF-8, with lines such as forward = "z": {error}') from error
    bindings: dict[str, list[str]] = {}
    for meaning, value in entries.items():
        names = value if isinstance(value, list) else [value]
        if meaning not in MEANINGS:
            raise InputError(f"{path} binds {meaning!r}, which is none of {', '.join(MEANINGS)}")
        if not all(isinstance(name, str) and name for name in names):
            raise InputError(f"{path} must give {meaning} a column's name in quotes, or a list of them, not {value!r}")
        if meaning not in AXES and any(name.startswith("-") and plain(name) for name in names):
            raise InputError(f"{path} inverts {meaning}, but only {', '.join(AXES)} can be inverted")
        bindings[meaning] = names
    taken = [_bare(name) for names in bindings.values() for name in names]
    if twice := {name for name in taken if taken.count(name) > 1}:
        raise InputError(f"{path} gives the column {min(twice)!r} two meanings")
    return bindings


def is_known(name: str, bindings: Bindings) -> bool:
    return bool(_bound(name, bindings) or _on_keyboard(name) or _on_any_device(name) or plain(name) in _GAMEPAD)


def bind(names: Sequence[str], bindings: Bindings) -> dict[int, str]:
    """The meanings of a header's columns, by their place. An inverted axis has a leading minus."""
    free = [name for name in names if not _bound(name, bindings)]
    keys = {_bare(name) for name in free if _on_keyboard(name) and plain(name) not in LETTERS}
    has_pad = any(plain(name) in _GAMEPAD and plain(name) not in LETTERS for name in free)
    has_wasd = bool(keys & {"w", "s", "d"}) or bool(bindings.keys() & {"forward", "back", "left", "right"})
    is_keyboard = len(keys & {"w", "s", "d"}) > 1 if has_pad else bool(keys or bindings.keys() & {*KEYS, *MOUSE})
    if is_keyboard and not has_wasd and "a" in map(plain, free):
        raise InputError(
            'its column A may be the key or the pad\'s button: in --bindings, write left = "A" or jump = "A"'
        )
    # Beside A and D, these would be arrow keys or mouse buttons.
    unclear = {"left", "right"} if {"a", "d"} <= set(map(_bare, free)) else set()

    def meaning_of(name: str) -> str | None:
        if bound := _bound(name, bindings):
            return None if bound == "ignore" else bound
        on_pad = None if is_keyboard and plain(name) in LETTERS else _GAMEPAD.get(plain(name))
        key = _on_keyboard(name) if is_keyboard else None
        key = (
            None if key in unclear and _bare(name) == key and plain(name) not in ("buttonleft", "buttonright") else key
        )
        usual = on_pad or key or _on_any_device(name)
        return None if usual in bindings else usual

    found = {index: meaning for index, name in enumerate(names) if (meaning := meaning_of(name))}
    if not any(meaning.removeprefix("-") in (*KEYS, *MOUSE, *PAD) for meaning in found.values()):
        pad = f"{', '.join(CONTROLS)} or {', '.join(STICK_COLUMNS + BUTTON_COLUMNS)}"
        raise InputError(
            f"no column names a control. It has {', '.join(names[:20]):.200}. Expected keys such as W, A, S, D, "
            f"mouse_dx, mouse_dy and left_click, or some of {pad}. --bindings gives other names their meaning"
        )
    for meaning, wanted in bindings.items():
        if wanted and meaning != "ignore" and meaning not in (one.removeprefix("-") for one in found.values()):
            raise InputError(f"--bindings takes {meaning} from {' or '.join(wanted)}, but it has no such column")
    return found


def _bare(name: str) -> str:
    """W for key_w, "W pressed" and so on."""
    found = DECORATION.fullmatch(plain(name))
    return found[1] if found else name.strip()


def _bound(name: str, bindings: Bindings) -> str | None:
    for meaning, columns in bindings.items():
        for column in columns:
            if (plain(column) or column) in (plain(name), _bare(name)):
                return f"-{meaning}" if column.startswith("-") and meaning in AXES else meaning
    return None


def _on_keyboard(name: str) -> str | None:
    return _KEYBOARD.get(plain(name)) or _KEYBOARD.get(_bare(name))


def _on_any_device(name: str) -> str | None:
    return _ANY_DEVICE.get(plain(name)) or ("time" if plain(name) != "s" and TIME_UNIT.fullmatch(plain(name)) else None)
