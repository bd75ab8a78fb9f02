"""Errors, settings files, names from other people's files, the Hub, and the choice of a device."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from markdown_it import MarkdownIt

from world_model.data.prepare import PrepareSettings
from world_model.runtime import devices, graphs
from world_model.runtime.cli import one_line_errors, parse
from world_model.runtime.errors import InputError
from world_model.runtime.files import atomic
from world_model.runtime.hub import locate
from world_model.runtime.text import markdown_text, printable
from world_model.training.settings import WorldSettings
from world_model.training.stages.origin import borrow_codec


def test_a_users_mistake_is_one_line_and_a_bug_keeps_its_traceback():
    for error, line in (
        (InputError("a\x1b[2J"), r"error: a\\x1b\[2J"),
        (torch.OutOfMemoryError(), "Lower --batch-size"),
    ):
        with pytest.raises(SystemExit, match=line), one_line_errors():
            raise error
    with pytest.raises(ValueError, match="invalid literal"), one_line_errors():
        int("bug")


def test_settings_come_from_a_file_and_the_command_line_wins(tmp_path):
    (file := tmp_path / "a.toml").write_text(
        'data = ["./a", "b c"]\nout = "runs/x"\nsteps = 5\ncausal = true\nclip-length = 3\n'
    )
    settings = parse(WorldSettings, ["--steps", "7", "--settings", str(file)])
    assert settings == WorldSettings((tmp_path / "a", Path("b c")), Path("runs/x"), steps=7, causal=True, clip_length=3)
    file.write_text(
        'source = "-a"\nout = "b"\noffset = -1\nblank = [[0, 0, 0.5, 0.5], [0.5, 0.5, 0.1, 0.1]]\ngames = []'
    )
    assert parse(PrepareSettings, [f"--settings={file}"]) == PrepareSettings(
        "-a", Path("b"), offset=-1, blank=((0, 0, 0.5, 0.5), (0.5, 0.5, 0.1, 0.1))
    )
    for text, cause in (
        ("stepz = 1", "no --stepz"),
        ("steps = 'many'", "cannot be 'many'"),
        ("steps =", "not valid TOML"),
    ):
        file.write_text(text)
        with pytest.raises(ValueError, match=cause):
            parse(WorldSettings, ["--settings", str(file)])


@pytest.mark.parametrize("name", ["<img src=x>", "![a](http://b)", "*a* _b_ `c`", "a|b & c\\", "# snake_case.mp4"])
def test_a_name_stays_text_in_a_report(name):
    (inline,) = (token for token in MarkdownIt().parse(markdown_text(name)) if token.type == "inline")
    assert [(child.type, child.content) for child in inline.children] == [("text", name)]
    assert printable("é\x1b]0;x\x07\n") == r"é\x1b]0;x\x07\n"


def test_a_folder_is_written_through_a_link_and_in_place(tmp_path):
    (tmp_path / "mount").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "mount")
    before = (tmp_path / "mount").stat().st_ino
    with atomic(tmp_path / "link") as partial:
        partial.mkdir()
        (partial / "report.md").write_text("whole")
    assert [file.name for file in (tmp_path / "mount").iterdir()] == ["report.md"]
    assert (tmp_path / "link").is_symlink() and (tmp_path / "mount").stat().st_ino == before


def test_hub_ids(tiny_world, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda name, **options: asked.append(options) or tiny_world.parent
    )
    monkeypatch.chdir(tmp_path)
    Path("google").mkdir()
    assert locate("google/a-training-run") == tiny_world
    borrow_codec("someone/world", torch.device("cpu"))
    assert "codec/*" in asked[-1]["allow_patterns"] and "*" not in asked[-1]["allow_patterns"]

    def dropped(name, **options):
        raise RuntimeError("peer closed connection")

    monkeypatch.setattr("huggingface_hub.snapshot_download", dropped)
    with pytest.raises(FileNotFoundError, match="did not serve it: peer closed"):
        locate("someone/world")


def test_auto_passes_over_a_gpu_that_cannot_run_and_says_so(monkeypatch, capsys):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "GTX 1060")
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert devices._best_device.__wrapped__() == "cpu" and "cannot run GTX 1060" in capsys.readouterr().err


@pytest.mark.parametrize(("broken", "cause"), [("shutil.which", "C compiler"), ("sysconfig.get_path", "Python.h")])
def test_a_gpu_without_build_tools_runs_plain_pytorch(monkeypatch, capsys, broken, cause):
    monkeypatch.setattr(graphs, "find_spec", lambda name: True)
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr(broken, lambda name: "")
    monkeypatch.setattr(graphs, "triton_obstacle", graphs.triton_obstacle.__wrapped__)
    assert graphs.fused(abs, torch.device("cuda")) is abs and cause in capsys.readouterr().err


def test_ctrl_c_while_workers_start_prints_one_line(tmp_path):
    command = [sys.executable, "-m", "agents.record", "--out", tmp_path, "--workers", "2"]
    process = psutil.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0)
    while len(process.children()) < 3 and process.poll() is None:  # the workers, and multiprocessing's own tracker
        time.sleep(0.005)
    time.sleep(0.05)
    os.killpg(process.pid, signal.SIGINT)
    assert process.communicate(timeout=60)[1] == "Stopped.\n"
