"""The Python examples of docs/agents.md, as written but for their number of steps."""

import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "agents.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_trains(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in ("agents.games", "agents.scoring.dream"):
        monkeypatch.setattr(f"{module}.EPISODE_STEPS", 4)
    names = {}
    exec(example.replace("10_000", "64"), names)
    assert (names["model"].num_timesteps if "model" in names else names["result"]["steps"]) >= 64
