import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from world_model.data.sources.logs import parse_log
from world_model.data.sources.timing import at_rate, on_frames
from world_model.pad import BUTTON_COLUMNS, CONTROLS

ACTIONS = np.array([[0.5, -1, 0.125, 0, 1, 0, 0, 0, 1, 0], [-0.25, 0, 1, -0.75, 0, 1, 1, 1, 0, 1]], np.float32)


def parse_action_table(content, name, frames=None):
    log = parse_log(content, name, {})
    return at_rate(log, 1) if frames is None else on_frames(log, np.arange(frames + 1))


def read_action_table(path):
    return parse_action_table(path.read_bytes(), path.name)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    order=st.permutations(range(12)),
    case=st.sampled_from([str, str.lower, str.title]),
    marks=st.sampled_from([(",", "."), (", ", "."), (";", ","), (";", "."), ("\t", ",")]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    above=st.sampled_from([[], ["sep=;"], ["Séance A; X, 3", ""], ["Run;;;;;;;;;;;"]]),
    gaps=st.booleans(),
    long_names=st.booleans(),
)
def test_a_table_reads_the_same_however_it_was_saved(order, case, marks, encoding, newline, above, gaps, long_names):
    delimiter, point = marks
    header = [*CONTROLS[:4], *(BUTTON_COLUMNS if long_names else CONTROLS[4:]), "reward", "note"]
    rows = [[*(f"{value:g}".replace(".", point) for value in (*row, 2.5)), '"été; a, b"'] for row in ACTIONS]
    lines = [delimiter.join(cells[index] for index in order) for cells in [list(map(case, header)), *rows]]
    lines[2:2] = ["", delimiter * 11] * gaps
    table = parse_action_table(newline.join([*above, *lines, ""]).encode(encoding), "run.CSV", 2)
    np.testing.assert_array_equal(table.actions, ACTIONS)
    assert table.known.all()
    assert (table.rewards.tolist(), table.endings) == ([2.5, 2.5], None)


def test_crossfps_columns_are_read_by_name(tmp_path, make):
    (tmp_path / "a.PARQUET").write_bytes(make.parquet(ACTIONS))
    np.testing.assert_array_equal(read_action_table(tmp_path / "a.PARQUET").actions, ACTIONS)
    table = parse_action_table(b'J Left,j_right,Done\n"[0.5, -1]",[ 0.125  0. ],TRUE\n', "a.csv")
    np.testing.assert_array_equal(table.actions[0, :4], ACTIONS[0, :4])
    assert table.endings.tolist() == [True]


def test_what_is_absent_is_unknown_and_reads_as_zero(tmp_path):
    pq.write_table(pa.table({"j_left": [[1.0, np.nan], None], "RT": [0.7, None]}), tmp_path / "a.parquet")
    for table in read_action_table(tmp_path / "a.parquet"), parse_action_table(b"t,LX,RT\n0,1,0.7\n1,,NA\n", "a.csv"):
        assert np.argwhere(table.known).tolist() == [[0, 0], [0, 4]]
        np.testing.assert_array_equal(table.actions, table.known)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no column names a control"),
        (b"time,speed\n1,2\n", "no column names a control"),
        (b"LX,LY\n", "no rows"),
        (b"LX,LY\n0,0\n32767,0\n", "row 2 of LX is 32767, outside -1 to 1"),
        (b"LX,LY\n0,left\n", "row 1 of LY holds 'left'"),
        (b"LX,LY\n0,5,0,5\n", "row 1 has 4 cells"),
        (b"LX,LY\n0,0\n0", "row 2 has 1 cells"),
        (b"LX,reward\n0,inf\n", "reward is inf"),
        (b'LX,reward\n0.5,"1,000"\n', "thousands separators"),
        (b'LX,reward\n0,"1,000"\n', "row 1 of reward holds '1,000'.*thousands separators"),
        (b"LX,RT,x,y\n0,0,0.7,0.4\n", "x and y .* are a cursor"),
        (b"a,mouse_dx\n0,4\n", "A may be the key or the pad's button"),
        (b"RT,right_trigger\n0,1\n", "two columns"),
    ],
)
def test_an_unusable_table_is_refused_with_its_cause(content, cause):
    with pytest.raises(ValueError, match=rf"run\.csv.*{cause}"):
        parse_action_table(content, "run.csv")


def test_a_comma_is_a_decimal_mark_where_the_table_shows_that():
    assert parse_action_table(b"LX;reward\n0,5;1,000\n", "a.csv").rewards.tolist() == [1]


@pytest.mark.parametrize("content", [b"LX,RT\n1,0\n,\n-1,1\n", b"LX\n1\n\n-1\n"])
def test_an_empty_row_is_a_frame_or_spacing_as_the_video_says(content):
    assert parse_action_table(content, "a.csv", 2).actions[:, 0].tolist() == [1, -1]
    table = parse_action_table(content, "a.csv", 3)
    assert table.actions[:, 0].tolist() == [1, 0, -1] and table.known[:, 0].tolist() == [True, False, True]
    for frames in (None, 4):
        with pytest.raises(ValueError, match="Row 2 of the actions is empty"):
            parse_action_table(content, "a.csv", frames)
