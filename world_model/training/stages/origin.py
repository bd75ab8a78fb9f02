"""What a run starts from: a codec, and a transformer that is new or has learned before."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from world_model.data.clip import task_of
from world_model.loading import load_codec
from world_model.model.codec import Codec
from world_model.model.prompts import ENCODER_FILES
from world_model.model.transformer import ScopeTransformer
from world_model.release import is_release
from world_model.release.vae import VAE_FILE, read_release_vae
from world_model.release.wan import load_wan_vae
from world_model.runtime.devices import compute_dtype
from world_model.runtime.errors import InputError, flag
from world_model.runtime.hub import locate
from world_model.training.batches.corpus import Corpus
from world_model.training.checkpoints import saved_names
from world_model.training.presets import CAUSAL, preset_of_width
from world_model.training.settings import WorldSettings
from world_model.training.stages.adapt import SCENES, choose_trained, extended, load_base
from world_model.world import World

CODEC_FILES = (VAE_FILE, "vae/*", "codec/*", "world/codec/*", "world/world.json")


def open_base(settings: WorldSettings, device: torch.device) -> tuple[World | None, WorldSettings]:
    """The world to fine-tune, if any, and the settings with the defaults that follow from it."""
    encoder = settings.text_encoder and _lasting_name(settings.text_encoder)
    if encoder:
        locate(encoder, ENCODER_FILES)  # The user named it, so it may be fetched.
    if settings.init is None:
        return None, _checked(replace(settings, preset=settings.preset or "bundled", text_encoder=encoder))
    with torch.random.fork_rng(devices=[]):  # A Wan checkpoint gets new action modules.
        torch.default_generator.manual_seed(settings.seed)
        base = load_base(settings.init, torch.float32 if settings.tune == "all" else compute_dtype(device))
    config = base.transformer.config
    if config.text_dim is None and encoder:
        raise InputError("--init reads no text, so it takes no --text-encoder")
    own_encoder = base.config.text_encoder
    if own_encoder == str(locate(settings.init).resolve()):
        own_encoder = _lasting_name(settings.init)
    if settings.preset is not None and (settings.preset == "moving") != bool(config.mover_width):
        raise InputError(f"--init is not a world of the kind that --preset {settings.preset} makes")
    preset = settings.preset or ("moving" if config.mover_width else preset_of_width(config.dim))
    return base, _checked(replace(settings, preset=preset, text_encoder=encoder or own_encoder))


def _checked(settings: WorldSettings) -> WorldSettings:
    for name in ("codec", "one_pass_share", "rollout_share") if settings.preset == "moving" else ():
        if getattr(settings, name) != getattr(WorldSettings, name):
            raise InputError(
                f"A moving world works on pixels, in one pass from real frames: {flag(name)} does not apply"
            )
    return settings


def borrow_codec(source: str, device: torch.device) -> Codec:
    """The float32 codec of a world, of the release, or of a diffusers Wan pipeline."""
    folder = locate(source, CODEC_FILES)
    if is_release(folder):
        return read_release_vae(folder / VAE_FILE, torch.float32).to(device)
    if (folder / "vae").is_dir():
        return load_wan_vae(folder / "vae", torch.float32).to(device)
    if not (folder / "codec").is_dir():
        raise FileNotFoundError(f"{folder} is neither a world, a SCOPE release nor a diffusers Wan pipeline")
    return load_codec(folder / "codec", device, torch.float32)


def initial_model(
    settings: WorldSettings, footage: Corpus, codec: Codec, base: World | None, text_dim: int | None, bands: int
) -> ScopeTransformer:
    """The transformer on the CPU, in which only what is to learn requires gradients."""
    options = dict(settings.recipe(on_cpu=True).transformer if base is None else base.transformer.config)
    changes: dict[str, Any] = {"null_action": True}
    if settings.causal and not options.get("causal_window"):
        changes |= CAUSAL
    causal = bool((options | changes).get("causal_window"))
    if causal and (footage.has_rewards or footage.has_endings):
        changes["outcomes"] = True
    if bands > 1:
        changes["further_bands"] = max(bands - 1, options.get("further_bands", 0))
    if causal:
        changes |= _additions(settings, footage, options)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed + (base is not None))
        if base is not None:
            return _adapted_model(settings, footage, base, text_dim, changes)
        changes |= {"latent_channels": codec.config.latent_channels, "frames_per_latent": codec.frames_per_latent}
        if causal:
            changes["grid"] = tuple(side // codec.token for side in footage.frame_size)
        if settings.action_injection is not None:
            changes["action_injection"] = settings.action_injection
        return ScopeTransformer(**options | changes | {"text_dim": text_dim})


def _additions(settings: WorldSettings, footage: Corpus, options: dict[str, Any]) -> dict[str, Any]:
    """What a streaming model gains. A run of 0.1.0 had none of it, and goes on as it began."""
    saved = saved_names(settings.out / "work" / "checkpoint")
    if saved and not any(name.endswith((SCENES, ".keep.weight")) for name in saved):
        return {}
    scenes = tuple(dict.fromkeys([*options.get("scenes", ()), *sorted(set(map(task_of, footage.infos)))]))
    keeps_past = options.get("prediction") == "clean" and not options.get("mover_width")
    return {"scenes": scenes if len(scenes) > 1 else (), "keeps_past": keeps_past}


def _adapted_model(
    settings: WorldSettings, footage: Corpus, base: World, text_dim: int | None, changes: dict[str, Any]
) -> ScopeTransformer:
    config = base.transformer.config
    if config.grid is not None and base.config.frame_size != footage.frame_size:
        raise InputError(f"--init has frames of {base.config.frame_size}, and the data {footage.frame_size}")
    if config.text_dim != text_dim:
        raise InputError(f"--init needs a --text-encoder of width {config.text_dim}, got {text_dim}")
    # In place of the old one, whose weights would otherwise stay in host memory beside those that learn.
    base.transformer = extended(base.transformer, **changes)
    choose_trained(base.transformer, settings.tune, settings.lora_rank)
    return base.transformer


def _lasting_name(source: str) -> str:
    """A Hub id as it is, and a folder by a path that holds in any working directory."""
    folder = Path(source).expanduser()
    return str(folder.resolve()) if folder.is_dir() else source
