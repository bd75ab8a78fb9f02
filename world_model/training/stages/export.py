"""Making a world of a training run: its configuration, its averaged weights, its starts and its card."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor

from world_model.config import WorldConfig
from world_model.data.clip import task_of
from world_model.data.reading import joined_readings
from world_model.model.transformer import ScopeTransformer
from world_model.pad import CONTROLS
from world_model.release.folder import official_config
from world_model.rewards import Band, as_payments, span_of, widened
from world_model.runtime.errors import InputError
from world_model.training.batches.corpus import Corpus
from world_model.training.parallel import Ranks, gather_weights
from world_model.training.presets import Preset
from world_model.training.settings import FREE_ON_RESUME, WorldSettings
from world_model.training.stages.adapt import merge_lora
from world_model.world import World

# Rare events, such as an enemy's entry, are decided near pure noise, so the passes crowd there.
FLOW_SIGMAS = (1.0, 0.9, 0.7, 0.4)
# A larger model only ever runs in bfloat16, and stored so it loads without a conversion.
LARGEST_IN_FLOAT16 = 10**9


def meaning_of(footage: Corpus, frames_per_latent: int, base: World | None) -> WorldConfig:
    """What the world's inputs and outcomes stand for. Fine-tuning on a world's own tasks only ever adds to that."""
    amounts, controls = footage.labels(frames_per_latent)
    config = WorldConfig(
        footage.fps, footage.frame_size, (), controls=controls, has_endings=footage.has_endings, reading=footage.reading
    )
    bands: tuple[Band, ...] = ()
    is_discrete = True
    if base is not None and base.tasks and not math.isclose(base.config.fps, footage.fps):
        raise InputError(
            f"--init steps {base.config.fps:g} times a second, and the data {footage.fps:g}: "
            f"prepare it with --fps {base.config.fps:g}"
        )
    if base is not None and set(base.tasks) & set(map(task_of, footage.infos)):
        old, bands = base.config, base.config.bands
        amounts, is_discrete = amounts + Counter(dict(old.payments or ())), old.payments is not None or not bands
        controls = tuple(name for name in CONTROLS if name in (*controls, *old.controls))
        reading = joined_readings([footage.reading, old.reading])
        config = replace(config, controls=controls, has_endings=config.has_endings or old.has_endings, reading=reading)
    if footage.has_rewards:
        bands = widened(bands, min([0.0, *amounts]), max([0.0, *amounts]))
    payments = as_payments(amounts) if is_discrete else None
    return replace(config, reward_range=span_of(bands) if bands else None, reward_bands=bands, payments=payments)


def world_config(
    model: ScopeTransformer,
    meaning: WorldConfig,
    base: World | None,
    clip_length: int,
    one_pass: bool,
    text_encoder: str | None,
) -> WorldConfig:
    config = replace(meaning, sigmas=(1.0,) if one_pass else FLOW_SIGMAS, text_encoder=text_encoder)
    if not model.config.outcomes:
        config = replace(config, reward_range=None, reward_bands=(), payments=None, has_endings=False)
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
    settings: WorldSettings, recipe: Preset, footage: Corpus, base: World | None, results: Mapping[str, Any]
) -> dict[str, Any]:
    # A card travels with its world, so it names no folder of this machine.
    private = FREE_ON_RESUME | {"data", "init", "codec", "text_encoder"}
    used = {name: value for name, value in asdict(settings).items() if name not in private}
    used |= {name: value for name, value in asdict(recipe).items() if name in used}
    unused = ["lora_rank"] * (settings.tune != "lora") + ["rollout_share"] * (not recipe.one_pass_share)
    used |= dict.fromkeys(
        unused + ["codec_steps"] * bool((settings.init or settings.codec) and not settings.codec_steps)
    )
    run = {"settings": used, "frames": footage.describe()["frames"], **results}
    earlier = [] if base is None else base.card.get("training", [])
    return {
        "data": footage.describe() | {"best_reward_per_step": footage.best_reward_per_step()},
        "training": [*earlier, run],
    }
