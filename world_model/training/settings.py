"""The options of `python -m world_model train` and `steady`."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from world_model.runtime.errors import InputError, require_positive, require_within
from world_model.training.presets import PRESETS, Preset, PresetName


@dataclass(frozen=True)
class WorldSettings:
    """Train a world, codec included, on one or more stores. Run the same command again to resume it."""

    data: tuple[Path, ...]
    """Stores that `prepare` or agents/record.py wrote, all of one frame size and rate."""
    out: Path
    """The run's folder. When it ends, this is what `world=` takes."""
    weights: tuple[float, ...] = ()
    """How often each store is sampled. By default, by its number of frames."""
    preset: PresetName | None = None
    """The model's size, and the defaults of the options below. By default "bundled", or the size of --init."""
    init: str | None = None
    """Fine-tune this, with its codec: "bundled", or the folder or Hub id of a world, the release or a diffusers Wan."""
    tune: Literal["all", "actions", "lora"] = "all"
    """What learns in --init: every weight, the action modules alone, or LoRA adapters, which end up merged."""
    lora_rank: int = 8
    causal: bool = False
    """Make a bidirectional model causal, so that it streams frame by frame."""
    codec: str | None = None
    """Use the codec of this world, or the VAE of the release or of a diffusers Wan, instead of training one."""
    text_encoder: str | None = None
    """Read captions through the release's, a Wan's or another T5 encoder. By default that of --init, if any."""
    steps: int | None = None
    """Optimiser steps of the transformer."""
    codec_steps: int | None = None
    """Optimiser steps of the codec. With --init, the codec is adapted only if this is given."""
    minutes: float | None = None
    """Fit the schedule into this much training time. Encoding the data and compiling come on top."""
    batch_size: int | None = None
    """Clips in a step, over all ranks. The default is 8 on a CPU (16 for "moving"), and what fits on a single GPU."""
    accumulate: int = 1
    """Split each rank's share of a step into this many passes."""
    clip_length: int | None = None
    """Latent frames predicted in each clip."""
    learning_rate: float | None = None
    """The peak. When fine-tuning, the default is a third of the preset's, and at least 1e-4 unless all is tuned."""
    one_pass_share: float | None = None
    """The last share of the run, in which the energy score teaches a causal world to sample in a single pass."""
    rollout_share: float = 0.6
    """The share of those clips in which the world continues from its own frames."""
    action_dropout: float = 0.1
    """The share of clips that see only the null action, which Action-CFG needs."""
    action_injection: Literal["module", "global", "both"] | None = None
    """How a new model takes the pad: through SCOPE's action module, added to the time embedding, or both."""
    default_task: str | None = None
    """The scene that the env plays unless told otherwise. By default, the one with most frames."""
    parallel: Literal["ddp", "fsdp"] = "ddp"
    """How the ranks of torchrun share the model."""
    checkpoint_activations: bool = False
    """Recompute each block in the backward pass, to save memory."""
    checkpoint_seconds: float = 120
    """Time between checkpoints."""
    previews: int = 4
    """How many times a run logs held-out losses and a real-beside-dream animation."""
    cache: Path | None = None
    """Keep encoded data here, for later runs. By default it is in the run's folder, until the run ends."""
    device: str = "auto"
    """auto, cpu or cuda."""
    seed: int = 0

    def __post_init__(self) -> None:
        if not self.data:
            raise InputError("--data needs at least one store")
        if self.weights and (len(self.weights) != len(self.data) or not all(weight > 0 for weight in self.weights)):
            raise InputError(f"--weights needs a positive number for each of the {len(self.data)} stores")
        require_positive(self, "steps", "codec_steps", "minutes", "batch_size", "accumulate", "clip_length")
        require_positive(self, "learning_rate", "lora_rank")
        require_within(self, 0, 1, "one_pass_share", "rollout_share", "action_dropout")
        require_within(self, 0, math.inf, "seed", "previews", "checkpoint_seconds")
        if self.init is not None and self.action_injection is not None:
            raise InputError("--action-injection shapes a new model, so it cannot be combined with --init")
        if self.lora_rank != WorldSettings.lora_rank and self.tune != "lora":
            raise InputError("--lora-rank goes with --tune lora")
        if self.codec is not None and self.codec_steps is not None:
            raise InputError("--codec is used as it is, so --codec-steps does not apply")
        if self.init is None and self.tune != "all":
            raise InputError(f"--tune {self.tune} needs a model to start from: give --init")
        if self.init is not None and self.codec is not None:
            raise InputError("--init brings its own codec, so it cannot be combined with --codec")

    def recipe(self, on_cpu: bool) -> Preset:
        """The preset, with what these settings change in it."""
        preset = PRESETS[self.preset or "bundled"]
        if on_cpu:
            preset = replace(preset, batch_size=preset.cpu_batch_size)
        if self.init is not None:
            # Adapters and new action modules start at zero, and would barely move at a large backbone's rate.
            slowest = 0 if self.tune == "all" else 1e-4
            preset = replace(preset, learning_rate=max(slowest, preset.learning_rate / 3))
        names = ("steps", "codec_steps", "batch_size", "clip_length", "learning_rate", "one_pass_share")
        return replace(preset, **{name: value for name in names if (value := getattr(self, name)) is not None})


@dataclass(frozen=True)
class SteadySettings:
    """Keep a world's long dreams in their own scenery, and as harsh as the game. Run it again to resume."""

    data: tuple[Path, ...]
    """Stores of the world's tasks with blind play in them, as agents/record.py writes them."""
    out: Path
    """The run's folder. When it ends, this is what `world=` takes."""
    world: str = "bundled"
    """A world folder or Hub id."""
    steps: int = 3000
    cache: Path | None = None
    """Keep encoded data here, for later runs."""
    device: str = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        if not self.data:
            raise InputError("--data needs at least one store")
        require_positive(self, "steps")
        require_within(self, 0, math.inf, "seed")


# These change how a run is computed and not what it computes, so a resumed run may set them anew.
FREE_ON_RESUME = {"out", "accumulate", "checkpoint_activations", "checkpoint_seconds", "previews", "cache", "device"}
