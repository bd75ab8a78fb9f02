"""The manual's links lead somewhere, its headline figures are the benchmarks', and its commands answer quickly."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.exam import table
from world_model.runtime.files import read_json

ROOT = Path(__file__).parents[1]
PAGES = {page: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / file).resolve() if file else page
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", PAGES[target], re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@pytest.mark.parametrize(
    "module",
    [
        "world_model",
        "scope_env",
        *(f"agents.{name}" for name in ("train_ppo", "evaluate", "learn", "export", "record", "build_world")),
    ],
)
def test_help_does_not_wait_for_pytorch(module):
    command = [sys.executable, "-X", "importtime", "-m", module, "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT)
    assert "usage" in result.stdout and not re.search(r"\| +torch$", result.stderr, re.MULTILINE)


def test_the_headlines_are_the_benchmarks_figures():
    exam, job = (read_json(ROOT / "benchmarks/results" / name) for name in ("exam.json", "main_job.json"))
    assert table(exam) in PAGES[ROOT / "docs/learn.md"]
    line = [run["tasks"]["defend_the_line"] for name, run in job.items() if name.startswith("--seed")]
    clones = {name: score for name, score in job["clones"].items() if "temperature" in name}
    expected = {
        name: [np.mean(game[row]["returns"]) for row in ("blind", "recorded")]
        + [max(np.mean(game[row]["returns"]) for row in ("plain_clone", "weighted_clone"))]
        + [np.mean(game["agent"]["returns"])]
        for name, game in exam.items()
    }
    means = {name: np.mean([run[f"{name}_return"] for run in line]) for name in ("blind", "real")}
    expected["make train"] = [means["blind"], job["clones"]["recorded player"], max(clones.values()), means["real"]]
    for name, figures in expected.items():
        (row,) = re.findall(rf"^\|[^|]*`{name}`[^|]*\|(.*)\|$", PAGES[ROOT / "README.md"], re.MULTILINE)
        shown = [cell.strip("* ").replace(",", "") for cell in row.split("|")]
        assert shown == [f"{figure:.{2 * (figure < 10)}f}" for figure in figures], name
