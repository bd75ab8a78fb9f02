"""`generate`: videos from pictures, an action file and a prompt. It takes the flags of SCOPE's official script."""

import math
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from world_model.runtime.display import say
from world_model.runtime.errors import InputError, require_within

if TYPE_CHECKING:
    import numpy as np

    from world_model.world import World

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif")
# Inclusive ranges. A million frames are 14 hours at the release's rate.
LIMITS = {
    "height": (1, 4096),
    "width": (1, 4096),
    "max_frames": (2, 1_000_000),
    "clip_frames": (2, 397),
    "num_inference_steps": (1, 1000),
    "batch_size": (1, 256),
    "seed": (0, 2**63 - 1),
    "action_guidance": (0, 100),
    "text_guidance": (0, 100),
}
OVERLAY_HEIGHT = 256  # Smaller frames are enlarged to this under an overlay, which would otherwise be unreadable.


@dataclass(frozen=True)
class GenerateSettings:
    """Make a video from each picture by playing an action file in a world."""

    action_path: Path
    """A log as `prepare` reads it, played at the world's rate. Without times, a row is a frame. The last one holds."""
    input_image: Path | None = None
    """The first frame."""
    input_image_dir: Path | None = None
    """A folder of first frames, each of which gives a video."""
    model_dir: str | None = None
    """A world or the SCOPE release, as a folder or a Hub id. By default, the bundled world."""
    prompt: str | None = None
    """Describes the scene, in a world that reads text."""
    output_dir: Path = Path("outputs")
    """Receives <image stem>.mp4."""
    height: int | None = None
    """By default the world's own: 480 in the release, where sides round up to multiples of 32."""
    width: int | None = None
    """By default the world's own: 832 in the release."""
    max_frames: int = 81
    """The video's length. The release rounds it down to 4k + 1."""
    clip_frames: int | None = None
    """A bidirectional world chains clips of at most this length. By default its own: 81 in the release."""
    num_inference_steps: int | None = None
    """Denoising steps. By default the world's own: 30 in the release."""
    seed: int = 0
    action_guidance: float = 1.0
    """The Action-CFG scale. Above 1, the picture follows the pad more strongly; 1 is off."""
    text_guidance: float | None = None
    """By default the world's own: 5 in the release. 1 is off, which halves the time."""
    overlay: bool = False
    """Draw the gamepad on the video."""
    batch_size: int = 1
    """How many pictures to animate at once."""
    fp8: bool = False
    """Multiply in FP8: faster and less exact. Needs the fp8 extra and an RTX 40, an H100 or later."""
    device: str = "auto"
    overwrite: bool = False
    """Replace videos that exist."""
    resume: bool = False
    """Keep videos that exist, and make the rest."""
    bindings: Path | None = None
    """A TOML file that says which column of the log means what. By default, as in the world's own footage."""


def generate(settings: GenerateSettings) -> list[Path]:
    """Writes the videos and returns their paths. Every input is checked before the world is loaded."""
    _check(settings)
    videos = _plan(settings)

    import numpy as np
    from rich.console import Console
    from rich.progress import Progress

    from world_model.media.images import load_image

    table = _read_actions(settings)
    for picture in videos:
        load_image(picture, (1, 1))
    if not videos:
        print(f"Every video is in {settings.output_dir} already.")
        return []
    settings.output_dir.mkdir(parents=True, exist_ok=True)

    world, size, prompt = _load(settings)
    stride = world.codec.frames_per_latent
    if settings.max_frames <= stride:
        raise InputError(f"This world makes {stride} frames at a time, so max_frames must be at least {1 + stride}")
    frames = 1 + (settings.max_frames - 1) // stride * stride
    actions = table[np.minimum(np.arange(frames), len(table) - 1)]
    pictures = list(videos)
    with Progress(console=Console(stderr=True)) as progress:
        bar = progress.add_task("Generating", total=len(pictures))
        for first in range(0, len(pictures), settings.batch_size):
            batch = {picture: videos[picture] for picture in pictures[first : first + settings.batch_size]}
            _animate(world, batch, size, actions, prompt, settings, lambda done: progress.advance(bar, done))
        progress.update(bar, completed=len(pictures))
    say(*map(str, videos.values()))
    return list(videos.values())


def _check(settings: GenerateSettings) -> None:
    for name, (low, high) in LIMITS.items():
        require_within(settings, low, high, name)
    if (settings.input_image is None) == (settings.input_image_dir is None):
        raise InputError("Give either --input_image or --input_image_dir")
    if settings.overwrite and settings.resume:
        raise InputError("Give either --overwrite or --resume")


def _read_actions(settings: GenerateSettings) -> "np.ndarray":
    """float32 (rows, 10), read as the world's own footage was."""
    import numpy as np

    from world_model.data.reading import Reading
    from world_model.data.sources.bindings import read_bindings
    from world_model.data.sources.logs import LogOptions
    from world_model.data.sources.timing import at_rate
    from world_model.data.sources.videos import read_any_log
    from world_model.data.survey import scale_for
    from world_model.loading import read_config
    from world_model.pad import RX, RY
    from world_model.release.folder import official_config
    from world_model.runtime.hub import locate

    if not settings.action_path.exists():  # before a world is downloaded
        raise FileNotFoundError(f"No action table at {settings.action_path}")
    folder = locate(settings.model_dir)
    config = read_config(folder)[0] if (folder / "world.json").is_file() else official_config(None)
    reading = config.reading or Reading()
    bindings = reading.bindings if settings.bindings is None else read_bindings(settings.bindings)
    table = at_rate(read_any_log(settings.action_path, LogOptions(bindings)), config.fps)
    actions = table.actions.copy()
    if table.mouse is not None:
        speeds = table.mouse * config.fps
        actions[:, [RX, RY]] += speeds / (reading.mouse_scale or scale_for(np.abs(speeds).max(1)) or 1)
    return actions.clip(-1, 1)


def _plan(settings: GenerateSettings) -> dict[Path, Path]:
    """The video to make of each picture."""
    pictures = [settings.input_image] if settings.input_image else []
    if folder := settings.input_image_dir:
        visible = (path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
        pictures = sorted(path for path in visible if path.suffix.lower() in PICTURE_SUFFIXES)
        if not pictures:
            raise FileNotFoundError(f"{folder} holds no pictures ({', '.join(PICTURE_SUFFIXES)})")
    # Without case, because Windows and macOS would write A.mp4 over a.mp4.
    stem, count = Counter(picture.stem.casefold() for picture in pictures).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} pictures would all become {stem}.mp4: rename them")
    videos = {picture: settings.output_dir / f"{picture.stem}.mp4" for picture in pictures}
    existing = [video for video in videos.values() if video.exists()]
    if existing and not (settings.overwrite or settings.resume):
        raise FileExistsError(f"{existing[0]} exists already: pass --overwrite to replace it, or --resume to keep it")
    return {picture: video for picture, video in videos.items() if settings.overwrite or not video.exists()}


def _load(settings: GenerateSettings) -> tuple["World", tuple[int, int], str | None]:
    """The world as the settings change it, the size that was asked for, and the prompt to use."""
    from world_model.loading import load_world
    from world_model.release.fp8 import quantize_to_fp8
    from world_model.rollout import reconfigured

    world, prompt = load_world(settings.model_dir, settings.device), settings.prompt
    size = settings.height or world.config.frame_size[0], settings.width or world.config.frame_size[1]
    world = reconfigured(world, size, settings.num_inference_steps, settings.clip_frames, settings.text_guidance)
    if settings.fp8:
        quantize_to_fp8(world.transformer)
    if prompt and world.transformer.config.text_dim is None:
        print("This world reads no text, so the picture alone sets the scene.", file=sys.stderr)
        prompt = None
    return world, size, prompt


def _animate(
    world: "World",
    videos: dict[Path, Path],
    size: tuple[int, int],
    actions: "np.ndarray",
    prompt: str | None,
    settings: GenerateSettings,
    advance: Callable[[float], object],
) -> None:
    """Writes a batch of videos side by side, so that memory does not grow with their length."""
    import numpy as np
    import torch
    from PIL import Image

    from world_model.media.animation import video_writer
    from world_model.media.images import load_image
    from world_model.media.overlay import draw_pad
    from world_model.rollout import roll_out

    height, width = world.config.frame_size
    # The official script crops for the size that was asked for, and then stretches to the rounded one.
    stretched = (
        Image.fromarray(load_image(picture, size, world.config.picture_framing)).resize((width, height))
        for picture in videos
    )
    pictures = np.stack([np.asarray(picture) for picture in stretched])
    zoom = math.ceil(OVERLAY_HEIGHT / height)
    with ExitStack() as stack:
        writers = [stack.enter_context(video_writer(video, world.config.fps)) for video in videos.values()]
        rows = iter(actions)

        def write(frames: np.ndarray) -> None:
            action = next(rows)
            for add_frame, frame in zip(writers, frames, strict=True):
                add_frame(draw_pad(frame.repeat(zoom, 0).repeat(zoom, 1), action) if settings.overlay else frame)

        write(pictures)
        inputs = torch.from_numpy(pictures), torch.from_numpy(actions[:-1])
        seed, guidance = settings.seed, settings.action_guidance
        for run in roll_out(world, *inputs, seed, guidance, prompt, lambda share: advance(share * len(videos))):
            for frames in run.transpose(0, 1).cpu().numpy():
                write(frames)
