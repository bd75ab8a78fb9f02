"""Logs as loggers write them, marks, and the way back from an action to a row of the log."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from world_model.data import Store, read_clips
from world_model.data.prepare import PrepareSettings, prepare
from world_model.data.sources.bindings import read_bindings
from world_model.data.sources.logs import log_of, parse_log
from world_model.data.sources.timing import at_rate, on_frames
from world_model.pad import FIRE, JUMP, LX, LY, RX, RY


def write_log(path, columns):
    rows = zip(*columns.values(), strict=True)
    path.write_text("\n".join(",".join(map(str, row)) for row in [columns, *rows]) + "\n")


def two_seconds(clock=lambda seconds: seconds, names=("timestamp", "W", "A", "mouse_dx", "left_click")):
    """125 rows a second: W for the second second, A at first, a steady turn from 0.5 to 1 s, and one 8 ms click."""
    seconds = np.arange(250) / 125
    values = [seconds >= 1, seconds < 0.2, 4 * ((seconds > 0.5) & (seconds <= 1)), np.arange(250) == 153]
    return dict(zip(names, [[clock(one) for one in seconds], *(column.astype(int) for column in values)], strict=True))


@pytest.fixture
def footage(tmp_path, make):
    make.own(tmp_path / "train" / "run.mp4", 40)
    write_log(tmp_path / "train" / "run.csv", two_seconds())
    return tmp_path / "train"


@pytest.fixture
def plan(footage, tmp_path):
    return PrepareSettings(str(footage), tmp_path / "store", 16, 16, fps=10, workers=1)


@pytest.mark.parametrize(
    ("clock", "names"),
    [
        (lambda s: s, ("t", "w", "a", "dx", "fire")),
        (lambda s: 1.79e9 + s, ("timestamp", "key_w", "key_a", "Mouse DX", "LMB")),
        (lambda s: round(1.79e12 + 1000 * s), ("time", "KeyW", "KeyA", "mouseDeltaX", "mouse1")),
        (lambda s: round(1000 * s), ("time", "forward", "left", "delta_x", "shoot")),
        (lambda s: round(1000 * s), ("time_ms", "w_pressed", "a_pressed", "movementX", "mouse_left")),
        (lambda s: 86123.5 + s, ("Time (s)", "W", "A", "mouse_dx", "left_click")),
        (lambda s: f"2026-03-01 10:00:{s:06.3f}", ("datetime", "W", "A", "mouse_dx", "left_click")),
    ],
)
@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_every_clock_and_naming_reads_alike(footage, clock, names, suffix):
    (footage / "run.csv").unlink()
    columns = two_seconds(clock, names) | {"x": range(250), "y": range(250)}
    write = write_log if suffix == ".csv" else lambda path, columns: pq.write_table(pa.table(columns), path)
    write(footage / f"run{suffix}", columns)
    (clip,) = read_clips(footage)
    np.testing.assert_allclose(clip.actions[:, LY], [0] * 20 + [-1] * 20, atol=1e-3)
    np.testing.assert_allclose(clip.actions[:, LX], [-1] * 4 + [0] * 36, atol=1e-3)
    np.testing.assert_allclose(clip.actions[:, RX], [0] * 10 + [1] * 10 + [0] * 20, atol=0.09)
    assert np.flatnonzero(clip.actions[:, FIRE:].any(1)).tolist() == [24]
    assert clip.known.all(0).tolist() == [True, True, True, False, True] + [False] * 5


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(rate=st.sampled_from([7, 30, 64, 125, 1000]), fps=st.sampled_from([8.75, 29.97, 60]), seed=st.integers(0, 999))
def test_no_press_and_no_movement_is_lost_at_any_rate(rate, fps, seed):
    rng, edges = np.random.default_rng(seed), np.arange(int(3 * fps) + 1) / fps
    times = np.sort(rng.uniform(0.3, 2.4, 2 * rate)).round(3)
    clicks, moves = rng.random(len(times)) < 0.05, rng.integers(-50, 50, len(times))
    log = replace(log_of({"time_s": times, "fire": clicks, "dx": moves}, {}), from_zero=True)
    table = on_frames(log, edges)
    assert all(
        table.actions[np.abs(edges[:-1] + 0.5 / fps - time) < 0.5 / fps + 2e-3, FIRE].any() for time in times[clicks]
    )
    assert table.mouse[:, 0].sum() == pytest.approx(moves.sum(), abs=1e-3)
    assert not table.known[0].any(), "nothing is known before the log begins"


@pytest.mark.parametrize("rows", [37, 39, 43])
def test_a_table_without_times_may_be_a_few_rows_off(footage, rows):
    write_log(footage / "run.csv", {"RX": np.arange(rows) / 64, "reward": [1] * rows})
    (clip,) = read_clips(footage)
    assert len(clip) == 40 and clip.rewards.sum() == rows
    assert (clip.actions[:, RX] * 64).tolist() == [*range(min(rows, 40)), *[0] * (40 - rows)]
    assert clip.known[:, RX].sum() == min(rows, 40)


def test_a_pad_table_with_a_row_for_each_frame_ignores_its_other_columns(footage):
    write_log(
        footage / "run.csv", {"time": np.arange(40) ** 2, "A": np.arange(40) % 2, "LX": [0.5] * 40, "fire": [1] * 40}
    )
    (clip,) = read_clips(footage)
    assert clip.actions[:, JUMP].tolist() == [0, 1] * 20 and not clip.known[:, FIRE].any()


def test_bindings_change_names_and_signs_and_the_way_back_undoes_them(plan, footage, tmp_path, capsys):
    write_log(
        footage / "run.csv",
        two_seconds(names=("timestamp", "Z", "Q", "Lacet", "Tir")) | {"W": [1] * 250, "note": ["x"] * 250},
    )
    (tmp_path / "keys.toml").write_text(
        'forward = "z"\nleft = ["q"]\nmouse_dx = "-lacet"\nfire = "tir"\r\n', "utf-8-sig"
    )
    store = prepare(replace(plan, bindings=tmp_path / "keys.toml")).store
    actions = store.read(0).actions
    assert actions[[0, 7, 15], [LX, RX, LY]] == pytest.approx([-1, -1, -1], abs=0.01) and actions[0, LY] == 0
    assert store.reading.inputs(actions[7], 10) == {"Z": 0, "Q": 0, "Lacet": pytest.approx(50, abs=0.1), "Tir": 0}
    assert store.reading.inputs(actions[12], 10) == {"Z": 1, "Q": 0, "Lacet": 0, "Tir": 1}
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("Z as forward", "Lacet as mouse_dx (inverted)", "ignored: W, note"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("crouch = 'c'", "none of forward"),
        ("fire = 1", "in quotes"),
        ("fire = '-x'", "inverts fire"),
        ("fire = x", "not TOML"),
        ("fire = 'x'\naim = 'X'", "two meanings"),
    ],
)
def test_bad_bindings_are_named(tmp_path, text, cause):
    (tmp_path / "keys.toml").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_bindings(tmp_path / "keys.toml")


def test_an_offset_moves_the_log_and_preparing_again_applies_it(plan, footage):
    assert prepare(plan).store.read(0).actions[:, FIRE].argmax() == 12
    assert prepare(replace(plan, offset=0.3)).store.read(0).actions[:, FIRE].argmax() == 15
    (footage / "run.json").write_text(json.dumps({"offset": -0.5}))
    store = prepare(replace(plan, offset=0.3)).store
    assert len(store) == 1 and store.read(0).actions[:, FIRE].argmax() == 10


def test_one_mouse_scale_serves_the_whole_store(plan, footage, make):
    def add(name, speed):
        make.own(footage / f"{name}.mp4", 40)
        write_log(footage / f"{name}.csv", two_seconds() | {"mouse_dx": [speed] * 250, "mouse_dy": [-speed / 2] * 250})

    add("run", 8), add("slow", 2)
    assert [clip.actions[9, RX] for clip in read_clips(footage)] == pytest.approx([1, 0.25], rel=0.1)
    scale = prepare(plan).store.reading.mouse_scale
    add("added later", 4)
    store = prepare(plan).store
    assert store.reading.mouse_scale == scale == pytest.approx(1000, rel=0.1)
    turns = [store.read(clip).actions[5, [RX, RY]] * scale for clip in range(3)]
    np.testing.assert_allclose(turns, [[500, -250], [1000, -500], [250, -125]], rtol=0.01)


def test_marks_become_rewards_and_endings_and_other_videos_stay_unknown(plan, footage, make, capsys):
    make.own(footage / "unmarked.mp4", 40)
    marks = "Time;Event\r\n0,22;Kill\r\n0:00,5;death\r\n;\r\n0,9;kit\r\n1;WIN\r\n1,5;cut\r\n"
    (footage / "run_events.csv").write_bytes(marks.encode("utf-16"))
    *marked, unmarked = read_clips(footage)
    assert [(len(clip), clip.terminated) for clip in marked] == [(10, True), (10, False), (10, False), (10, False)]
    assert np.flatnonzero(np.concatenate([clip.rewards for clip in marked])).tolist() == [4, 17]
    assert unmarked.rewards is None and unmarked.terminated is None
    store = prepare(replace(plan, pay=("kill=2.5", "Win=10", "kil=1"))).store
    assert [store.read(clip).rewards.sum() for clip in range(4)] == [2.5, 11, 0, 0]
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("1 x kill (pays 2.5)", "known for 50%", "1 deaths", "--pay names kil,"))
    resumed = prepare(replace(plan, pay=("kill=2.5", "Win=10", "kil=1")))
    assert resumed.findings.events == {"kill": 1, "death": 1, "kit": 1, "win": 1, "cut": 1}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("when,what\n1,kill", "columns time and event"),
        ("time,event\n01:30:00,kill", "outside the video"),
        ("time,event\n1,", "row 1 needs both"),
        ("time,event\nsoon,kill", "not a time"),
    ],
)
def test_bad_marks_are_named(footage, text, cause):
    (footage / "run_events.csv").write_text(text)
    with pytest.raises(ValueError, match=f"run_events.csv.*{cause}"):
        list(read_clips(footage))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"time,w\n0,1\n1,0\n0.2,1\n", "backwards at row 3"),
        (b"time,w\n0,1\n,0\n1,1\n", "Row 2 .* has no time"),
        (b"time,w\n1.79E+12,1\n1.79E+12,0\n1.79E+12,1\n", "all their digits"),
    ],
)
def test_a_bad_clock_is_named(content, cause):
    with pytest.raises(ValueError, match=cause):
        on_frames(parse_log(content, "run.csv", {}), np.arange(41) / 20)


def test_a_log_without_a_video_is_played_at_any_rate(footage):
    table = at_rate(parse_log((footage / "run.csv").read_bytes(), "run.csv", {}), 5)
    assert table.actions[:, LY] == pytest.approx([0] * 5 + [-1] * 5, abs=1e-4) and table.mouse[
        :, 0
    ].sum() == pytest.approx(252)


@pytest.mark.parametrize(
    ("delay", "sign", "warning"),
    [(0, 1, None), (0.4, 1, "--offset 0.4"), (-0.3, 1, "--offset -0.3"), (0, -1, "opposite sign")],
)
def test_a_picture_that_does_not_follow_the_stick_is_reported(tmp_path, make, delay, sign, warning):
    rng = np.random.default_rng(0)
    wall = rng.integers(256, size=(12, 200, 3), dtype=np.uint8).repeat(4, 0).repeat(4, 1)
    turns = rng.integers(-3, 4, 50).repeat(2)
    frames = np.stack([wall[:, left : left + 48] for left in 400 + np.cumsum([0, *turns[:-1]])])
    make.own(tmp_path / "a" / "run.mp4", 100, frames=frames, fps=10)
    write_log(tmp_path / "a" / "run.csv", {"time": np.arange(100) / 10 - delay, "mouse_dx": sign * turns})
    plan = PrepareSettings(str(tmp_path / "a"), tmp_path / "store", 48, 48, fps=10, workers=1)
    warnings = prepare(plan).findings.warnings
    assert [warning in text for text in warnings] == [True] * bool(warning)
    assert not (delay and prepare(replace(plan, offset=delay)).findings.warnings)
    assert Store(plan.out).reading.mouse_scale == pytest.approx(30, rel=0.02)
