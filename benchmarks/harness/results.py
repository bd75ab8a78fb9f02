"""The rows of a run: kept in a JSON file as they arrive, and shown as tables."""

import platform
import re
import time
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

import torch
from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.harness.job import Row
from benchmarks.harness.settings import Settings
from world_model.runtime.cores import usable_cores
from world_model.runtime.devices import compute_dtype
from world_model.runtime.errors import InputError
from world_model.runtime.files import write_json

FORMAT_VERSION = 1
FOLDER = Path(__file__).parents[1] / "results"


class Results:
    def __init__(self, settings: Settings, device: torch.device) -> None:
        self.hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{usable_cores()} CPU cores"
        name = re.sub(r"\W+", "-", f"{self.hardware} {datetime.now():%Y-%m-%d %H%M%S}").lower()
        self.path = settings.out or FOLDER / f"{name}.json"
        if self.path.suffix != ".json":
            raise InputError(f"--out must be a .json file, got {self.path}")
        for path in (self.path, self.path.with_suffix(".png")):
            if path.exists():
                raise FileExistsError(f"{path} exists already: choose another --out")
        self.about: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "hardware": self.hardware,
            "cores": usable_cores(),
            "dtype": compute_dtype(device),
            "python": platform.python_version(),
            "torch": torch.__version__,
            "settings": {name: value for name, value in asdict(settings).items() if name != "out"},
        }
        self.rows: dict[str, list[Row]] = {}
        self.failures: dict[str, str] = {}
        self._console, self._began = Console(markup=False, highlight=False, emoji=False), time.monotonic()

    def add(self, section: str, row: Row) -> None:
        self.rows.setdefault(section, []).append(row)
        figures = ", ".join(f"{_number(value)} {name}" for name, value in row.figures.items())
        self._note(f"{section}: {row.case}; {row.variant}: {figures}")

    def fail(self, job: str, cause: str) -> None:
        self.failures.setdefault(job, cause)
        self._note(f"{job} failed. {cause}")

    def show(self) -> None:
        for section, rows in self.rows.items():
            columns = list(dict.fromkeys(name for row in rows for name in row.figures))
            table = Table(section, "", box=box.MARKDOWN)
            for name in columns:
                table.add_column(name, justify="right")
            for case, variant, figures in rows:
                table.add_row(case, variant, *(_number(figures[name]) if name in figures else "" for name in columns))
            Console(markup=False, width=200).print(table)
        if self.path.exists():
            self._console.print(f"Measured on {self.hardware}. Saved in {self.path}", soft_wrap=True)

    def _note(self, news: str) -> None:
        sections = {
            section: [
                {"case": case, "variant": variant} | {name: float(f"{value:.5g}") for name, value in figures.items()}
                for case, variant, figures in rows
            ]
            for section, rows in self.rows.items()
        }
        write_json(self.path, self.about | {"sections": sections, "failures": self.failures})
        self._console.print(f"{time.monotonic() - self._began:4.0f} s  {news}", soft_wrap=True)


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
