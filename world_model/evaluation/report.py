"""The figures as a page of Markdown."""

from collections.abc import Iterable, Sequence
from typing import Any

from world_model.evaluation.verdict import in_words
from world_model.runtime.text import markdown_text

MEASURES = {
    "psnr": "PSNR, dB",
    "psnr_pooled": "PSNR of the mean error, dB",
    "ssim": "SSIM",
    "dino": "DINOv2 distance",
    "iou": "Object overlap (IoU)",
    "object_count": "Objects",
    "object_area": "Object area",
}
KEY = (
    "*dream* is the world; *copy* repeats the last real frame; *codec* is the real frame encoded and decoded, "
    "the best that a dream can do; *real* is the footage."
)


def as_markdown(figures: dict[str, Any], pictures: bool = True) -> str:
    def picture(name: str) -> list[str]:
        return [f"![{name}]({name})"] * pictures

    data = "{dreams:,} dreams from {clips:,} clips ({frames:,} frames). ".format(**figures["data"])
    curves = figures["by_horizon"] | ({"dino": figures["dino"]["by_horizon"]} if "dino" in figures else {})
    rows = [
        [title, name, *values.values()]
        for key, title in MEASURES.items()
        for name, values in curves.get(key, {}).items()
    ]
    reasons = "\n".join(f"- {markdown_text(reason)}" for reason in figures["verdict"]["reasons"])
    parts = [
        "# World evaluation",
        f"**{in_words(figures['verdict'])}**",
        reasons,
        data + KEY,
        "## Under the recorded actions",
    ]
    parts += [markdown_table(["Frames ahead", "", *curves["psnr"]["dream"]], rows), *picture("rollouts.gif")]
    whole = figures["motion"] | ({"d_pair": figures["dino"]["d_pair"]} if "dino" in figures else {})
    parts += [*picture("rollouts.png"), _grid("Whole dreams", whole)]
    if len(scenes := figures["next_frame_by_scene"]) > 1:
        parts.append(_grid("Next frame", {scene: _flatten(values) for scene, values in scenes.items()}))
    if controls := figures.get("controls"):
        sticks = {name: values for name, values in controls.items() if "drift" in values}
        buttons = {name: values for name, values in controls.items() if name not in sticks}
        parts += ["## Controls", _grid("Stick", sticks), _grid("Button", buttons), *picture("controls.png")]
    for outcome in ("reward", "death"):
        if found := figures.get(outcome):
            parts += [f"## {outcome.title()}", "{events:,} events in {steps:,} single steps.".format(**found)]
            parts.append(_grid("", {name: found[name] for name in ("dream", "copy")}))
            if "replayed_over_real" in found:
                parts.append(f"Whole dreams pay {_cell(found['replayed_over_real'])} times the real reward.")
    if late := figures.get("persistence"):
        parts += [f"## Objects after {late['steps']:,} frames"]
        parts += [_grid("", {name: late[name] for name in ("object_count", "object_area")})]
    if long := figures.get("endurance"):
        parts += [f"## After {long['frames']:,} frames of one input", _grid("", long["statistics"])]
        parts += picture("endurance.png")
    if skipped := figures["not_measured"]:
        parts += ["## Not measured", "\n".join(f"- {name}: {markdown_text(cause)}" for name, cause in skipped.items())]
    return "\n\n".join(filter(None, parts)) + "\n"


def _flatten(values: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return {f"{measure} {name}": value for measure in sorted(values) for name, value in values[measure].items()}


def _grid(corner: str, rows: dict[str, dict[str, Any]]) -> str:
    columns = list(dict.fromkeys(column for values in rows.values() for column in values))
    lines = [[name, *(values.get(column) for column in columns)] for name, values in rows.items()]
    return markdown_table([corner, *columns], lines) if rows else ""


def markdown_table(headings: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [map(_cell, headings), ["---", *["--:"] * (len(headings) - 1)], *(map(_cell, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.2f}" if abs(value) >= 1 else f"{value:.3f}"
    return "-" if value is None else markdown_text(value)
