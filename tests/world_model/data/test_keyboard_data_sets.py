"""Each keyboard-and-mouse data set, written in its published layout."""

import csv
import json

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from world_model.data import read_clips
from world_model.pad import AIM, FIRE, JUMP, LX, LY, RX, RY


def pressed(clip, control):
    return np.flatnonzero(clip.actions[:, control]).tolist()


def test_opencs2(tmp_path, make):
    folder = tmp_path / "rounds/match_id=1/map_name=de_dust2/round=2/player=3"
    folder.mkdir(parents=True)
    for name in ("video.mp4", "video.preview.mp4"):
        (folder / name).write_bytes(make.video(make.numbered_frames(32), 32))
    ticks = np.arange(64)
    active = [
        ["forward", "duck"] * (tick > 32) + ["attack"] * (tick == 10) + ["attack2"] * (tick == 11) for tick in range(64)
    ]
    columns = {"t": ticks / 64, "active": active, "delta_yaw": 2.0 * (ticks == 20), "delta_pitch": 1.0 * (ticks == 21)}
    pq.write_table(pa.table(columns | {"input_weapon": [""] * 64, "is_alive": ticks < 63}), folder / "ticks.parquet")
    (clip,) = read_clips(tmp_path)
    assert (len(clip), clip.terminated, clip.fps) == (32, True, 32)
    assert [pressed(clip, control) for control in (FIRE, AIM, LY)] == [[4], [5], list(range(16, 32))]
    assert clip.actions[[9, 10], [RX, RY]] == pytest.approx([-1, 0.5], abs=0.01)


def write_owl(folder, make, events):
    (folder / "recording.mp4").write_bytes(make.video(make.numbered_frames(40), 20))
    (folder / "metadata.json").write_text(json.dumps({"game_exe": "doom.exe", "hardware_id": "private"}))
    with (folder / "inputs.csv").open("w", newline="") as file:
        rows = [(1.79e9 + time, kind, json.dumps(arguments)) for time, kind, arguments in events]
        csv.writer(file).writerows([("timestamp", "event_type", "event_args"), *rows])


def test_owl_control(tmp_path, make):
    events = [
        (-0.5, "START", {"inputs": {"keyboard": [65], "mouse": []}}),
        (0, "VIDEO_START", []),
        (0.21, "HOOK_START", []),
    ]
    events += [(0.5, "KEYBOARD", [65, False]), (0.71, "MOUSE_BUTTON", [1, True]), (0.71, "MOUSE_BUTTON", [1, False])]
    events += [(1, "KEYBOARD", [87, True]), (1.52, "MOUSE_MOVE", [9, -3]), (1.6, "SCROLL", [120]), (2, "VIDEO_END", [])]
    events += [(1 + tick / 200, "MOUSE_MOVE", [0, 0]) for tick in range(50)]
    write_owl(tmp_path, make, sorted(events, key=lambda event: event[0]))
    black, clip = read_clips(tmp_path)
    assert (
        len(black) == 5 and not black.known[:4].any() and clip.scene == "doom.exe" and "private" not in repr(clip.info)
    )
    assert [pressed(clip, control) for control in (LX, FIRE, LY)] == [list(range(5)), [9], list(range(15, 35))]
    assert clip.actions[25, [RX, RY]] == pytest.approx([1, -1 / 3], abs=0.01) and pressed(clip, RX) == [25]
    (tmp_path / ".invalid").touch()
    with pytest.raises(ValueError, match="marked it as invalid"):
        list(read_clips(tmp_path))


def test_owl_control_with_a_gamepad_and_no_video_start(tmp_path, make):
    events = [(0, "START", []), (0.5, "GAMEPAD_AXIS", [2, 0.5, 0]), (1, "GAMEPAD_BUTTON_VALUE", [10, 0.9])]
    write_owl(tmp_path, make, [*events, (1.5, "GAMEPAD_BUTTON", [1, True]), (2, "END", [])])
    (clip,) = read_clips(tmp_path)
    assert clip.actions[[9, 10], LY] == pytest.approx([0, -0.5], abs=1e-3)
    assert (pressed(clip, FIRE)[0], pressed(clip, JUMP)[0]) == (20, 30)


def test_counter_strike_keeps_each_death(tmp_path, make):
    with h5py.File(tmp_path / "dm_1.hdf5", "w") as file:
        for step, frame in enumerate(make.numbered_frames(12)):
            action = np.zeros(51)
            action[[0, 11]], action[13 + (22 if step == 2 else 2 if step == 3 else 11)], action[36 + 7] = (
                (1, step == 4),
                1,
                1,
            )
            file[f"frame_{step}_x"], file[f"frame_{step}_y"] = frame[..., ::-1], action
            file[f"frame_{step}_helperarr"] = [step == 5, step == 7]
    first, second = read_clips(tmp_path)
    assert [(len(clip), clip.terminated) for clip in (first, second)] == [(8, True), (4, False)]
    assert make.numbers_of(second.frames) == [8, 9, 10, 11] and first.frames[0, 0, 0].tolist() == [255, 0, 0]
    assert first.actions[2:4, RX] == pytest.approx([1, -0.3], abs=0.01) and (first.actions[:, LY] == -1).all()
    assert (pressed(first, FIRE), first.rewards.argmax(), first.fps) == ([4], 5, 16)


def test_vpt_ignores_menus_and_a_stuck_attack(tmp_path, make):
    (tmp_path / "cheeky.mp4").write_bytes(make.video(make.numbered_frames(10)))
    lines = [
        {
            "keyboard": {"keys": ["key.keyboard.d", "key.keyboard.left.shift"] * (row < 2)},
            "mouse": {
                "dx": 6.0 * (row in (3, 4)),
                "dy": 0,
                "buttons": [0] * (row < 7),
                "newButtons": [0] * (row in (0, 6)),
            },
            "isGuiOpen": row == 4,
        }
        for row in range(10)
    ]
    (tmp_path / "cheeky.jsonl").write_text("\n".join(map(json.dumps, lines)))
    (clip,) = read_clips(tmp_path)
    assert [pressed(clip, control) for control in (LX, RX, FIRE)] == [[0, 1], [3], [6]] and clip.actions[0, LX] == 1
