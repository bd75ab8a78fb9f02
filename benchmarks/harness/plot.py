"""A run as a picture: the env's throughput by batch size, and each kernel's lead over the libraries."""

from collections import defaultdict
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, StrMethodFormatter

from benchmarks.harness.job import Row
from benchmarks.harness.results import Results
from world_model.runtime.files import atomic


def draw(results: Results, path: Path) -> None:
    """Writes nothing if the run has neither section."""
    speeds = [row for name in ("env", "game") for row in results.rows.get(name, []) if "steps/s" in row.figures]
    leads = kernel_leads(results.rows.get("kernels", []))
    if not speeds and not leads:
        return
    count = bool(speeds) + bool(leads)
    figure = Figure((6.4 * count, 4.8), layout="constrained")
    panels = figure.subplots(1, count, squeeze=False)[0]
    if speeds:
        _throughput(panels[0], speeds, results.hardware)
    if leads:
        panels[-1].bar_label(panels[-1].barh(list(leads), list(leads.values())), fmt=" %.2fx")
        panels[-1].axvline(1, color="black", linewidth=0.8)
        panels[-1].invert_yaxis()
        panels[-1].set_title("Kernels against the best of SDPA, Flex and twin", loc="right")
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    with atomic(path) as partial:
        figure.savefig(partial, dpi=80)


def kernel_leads(rows: list[Row]) -> dict[str, float]:
    """By case, how many times faster the kernel is than the best of its baselines."""
    ours = {row.case: row.figures["µs"] for row in rows if row.variant == "Triton"}
    leads: dict[str, float] = {}
    for case, variant, figures in rows:
        if variant != "Triton" and case in ours:
            leads[case] = min(leads.get(case, float("inf")), figures["µs"] / ours[case])
    return leads


def _throughput(panel: Axes, rows: list[Row], hardware: str) -> None:
    lines = defaultdict(list)
    for case, variant, figures in rows:
        lines[f"{case}: {variant}"].append((figures["envs"], figures["steps/s"]))
    for label, points in lines.items():
        panel.loglog(*zip(*sorted(points), strict=True), "o-" if len(points) > 2 else "D", markersize=4, label=label)
    sizes = sorted({row.figures["envs"] for row in rows if row.case == "dream"})
    panel.set_xticks(sizes or panel.get_xticks())
    panel.tick_params(which="minor", bottom=False, labelbottom=False, labelleft=False)
    panel.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    panel.set(xlabel="envs", ylabel="steps a second", title=hardware)
    panel.grid(alpha=0.3)
    panel.legend(fontsize=8, frameon=False, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.15))
