"""The report's pictures: labelled sheets of frames."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from world_model.media.animation import write_gif

TILE_HEIGHT, GAP, LABEL_WIDTH, HEADING_HEIGHT = 128, 2, 52, 18
SHOWN_DREAMS, SHOWN_FRAMES, ENDURING_DREAMS = 6, 10, 3


def sheet(rows: Sequence[tuple[str, np.ndarray]], headings: Sequence[object] = ()) -> Image.Image:
    """Each row is a label and its frames, (columns, H, W, 3)."""
    columns, height, width = rows[0][1].shape[:3]
    tile = (max(1, round(width * TILE_HEIGHT / height)), TILE_HEIGHT)
    resampling = Image.Resampling.NEAREST if height <= TILE_HEIGHT else Image.Resampling.BOX
    top = HEADING_HEIGHT if headings else 0
    page = Image.new("RGB", (LABEL_WIDTH + columns * (tile[0] + GAP), top + len(rows) * (tile[1] + GAP)))
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(13)
    for column, heading in enumerate(headings):
        draw.text((LABEL_WIDTH + column * (tile[0] + GAP), 1), str(heading), font=font)
    for row, (label, frames) in enumerate(rows):
        y = top + row * (tile[1] + GAP)
        draw.text((4, y + tile[1] // 2 - 8), label, font=font)
        for column, frame in enumerate(frames):
            page.paste(Image.fromarray(frame).resize(tile, resampling), (LABEL_WIDTH + column * (tile[0] + GAP), y))
    return page


def save_rollouts(folder: Path, real: np.ndarray, dreamed: np.ndarray, fps: float) -> None:
    """Both are (dreams, T, H, W, 3). The first few are shown, whether or not they went well."""
    real, dreamed, length = real[:SHOWN_DREAMS], dreamed[:SHOWN_DREAMS], real.shape[1]
    times = np.unique([0, *np.geomspace(1, length - 1, SHOWN_FRAMES).round().astype(int)])
    rows = [row for a, b in zip(real, dreamed, strict=True) for row in (("real", a[times]), ("dream", b[times]))]
    sheet(rows, [f"+{time}" for time in times]).save(folder / "rollouts.png")
    pages = (np.asarray(sheet([("real", real[:, time]), ("dream", dreamed[:, time])])) for time in range(length))
    write_gif(folder / "rollouts.gif", pages, fps)


def save_controls(path: Path, held: dict[str, np.ndarray]) -> None:
    """For each control, the last frames of holding it, (dreams, H, W, 3)."""
    sheet([("", row) for row in np.stack(list(held.values()), 1)[:SHOWN_DREAMS]], list(held)).save(path)


def save_endurance(path: Path, strips: dict[str, np.ndarray], times: np.ndarray) -> None:
    rows = [(name, frames) for name, dreams in strips.items() for frames in dreams[:ENDURING_DREAMS]]
    sheet(rows, [f"+{time:,}" for time in times]).save(path)
