"""Making a world of a training run: its configuration, its averaged weights, its starts and its card."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from world_model.model.transformer import ScopeTransformer
from world_model.pad import CONTROLS
from world_model.release.folder import official_config
from world_model.training.batches.footage import Footage
from world_model.training.batches.latent_cache import LatentCache
from world_model.training.parallel import Ranks, gather_weights
from world_model.training.presets import Preset
from world_model.training.settings import FREE_ON_RESUME, TrainSettings
from world_model.training.stages.adapt import merge_lora
from world_model.world import World, WorldConfig

# Rare events, such as an enemy's entry, are decided near pure noise, so the passes crowd there.
FLOW_SIGMAS = (1.0, 0.9, 0.7, 0.4)
# A larger model only ever runs in bfloat16, and stored so it loads without a conversion.
LARGEST_IN_FLOAT16 = 10**9


def world_config(
    model: ScopeTransformer,
    footage: Footage,
    caches: Sequence[LatentCache],
    base: World | None,
    clip_length: int,
    one_pass: bool,
    text_encoder: str | None,
) -> WorldConfig:
    lows, highs, labelled = zip(*(cache.summarise() for cache in caches), strict=True)
    has_head, low, high = model.config.outcomes, min(lows), max(highs)
    config = WorldConfig(
        fps=footage.fps,
        frame_size=footage.frame_size,
        sigmas=(1.0,) if one_pass else FLOW_SIGMAS,
        controls=tuple(name for name, seen in zip(CONTROLS, np.any(labelled, 0), strict=True) if seen),
        reward_range=(low, high if high > low else 1.0) if has_head and footage.has_rewards else None,
        has_endings=has_head and footage.has_endings,
        text_encoder=text_encoder,
    )
    if model.config.causal_window is not None:
        return config
    # Wan's negative prompt means something only to a model that came from Wan.
    sampling = replace(official_config(None), text_guidance=1.0) if base is None else base.config
    clip_frames = 1 + clip_length * model.config.frames_per_latent
    return replace(config, sigmas=sampling.sigmas, text_guidance=sampling.text_guidance, clip_frames=clip_frames)


def storage_dtype(model: ScopeTransformer) -> torch.dtype:
    return torch.float16 if model.num_parameters() <= LARGEST_IN_FLOAT16 else torch.bfloat16


def plain_model(
    config: Any, weights: Mapping[str, Tensor], dtype: torch.dtype, ranks: Ranks
) -> ScopeTransformer | None:
    """A frozen model on the first rank's CPU, with a copy of the objective's `weights` and any LoRA merged in."""
    gathered = merge_lora(gather_weights(weights, ranks))
    if not ranks.is_first:
        return None
    with torch.device("meta"):
        model = ScopeTransformer.from_config(config)
    cast = {name.removeprefix("model."): gathered.pop(name).to(dtype) for name in list(gathered)}
    model.load_state_dict(cast, assign=True)
    return model.eval().requires_grad_(False)


def world_card(
    settings: TrainSettings, recipe: Preset, footage: Footage, base: World | None, results: Mapping[str, Any]
) -> dict[str, Any]:
    # A card travels with its world, so it names no folder of this machine.
    private = FREE_ON_RESUME | {"data", "init", "codec", "text_encoder"}
    used = {name: value for name, value in asdict(settings).items() if name not in private}
    used |= {name: value for name, value in asdict(recipe).items() if name in used}
    run = {"settings": used, "frames": footage.describe()["frames"], **results}
    earlier = [] if base is None else base.card.get("training", [])
    return {"data": footage.describe(), "training": [*earlier, run]}
