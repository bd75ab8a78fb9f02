"""Opening a world from its folder."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from world_model.config import WorldConfig
from world_model.data.reading import RECORDERS_PLAYERS, Reading
from world_model.media.framing import Framing
from world_model.model.codec import Codec, FrameCodec, PixelCodec
from world_model.model.steadier import Steadier
from world_model.model.transformer import ScopeTransformer
from world_model.runtime.devices import compute_dtype, resolve_device
from world_model.runtime.errors import InputError
from world_model.runtime.files import check_version, read_json
from world_model.runtime.folders import restored
from world_model.runtime.hub import locate
from world_model.runtime.tensor_files import read_tensors
from world_model.stepping.starts import StartBank
from world_model.world import FORMAT_VERSION, World


def load_world(
    source: str | Path | None = None, device: str | torch.device = "cpu", dtype: torch.dtype | None = None
) -> World:
    """Loads the bundled world, or `source`: a world folder, a training run, a SCOPE release, or the Hub id of one.

    `dtype` defaults to bfloat16 where the device has it.
    """
    device, folder = resolve_device(device), locate(source)
    if not (folder / "world.json").is_file():
        from world_model.release import is_release, load_release

        if is_release(folder):
            return load_release(folder, device, dtype)
        raise FileNotFoundError(f"{folder} is neither a world (it has no world.json) nor a SCOPE release")

    config, prompts = read_config(folder)
    dtype, starts = dtype or compute_dtype(device), StartBank.load(folder / "starts.npz") if config.tasks else None
    embeddings = dict(read_tensors([folder / "prompts.safetensors"])).get("embeddings", ()) if prompts else ()
    if len(embeddings) != len(prompts):
        raise InputError(f"{folder} names {len(prompts)} prompts, and holds the embeddings of {len(embeddings)}")
    world = World(
        config,
        _load_weights(ScopeTransformer, folder / "transformer", dtype).to(device),
        load_codec(folder / "codec", device, dtype),
        starts,
        dict(zip(prompts, embeddings, strict=True)),
        read_json(folder / "card.json"),
        folder,
    )
    if (folder / "steadier").is_dir():
        world.steadier = _load_weights(Steadier, folder / "steadier", dtype).to(device)
        if tuple(world.steadier.config.latent_shape) != world.latent_shape:
            raise InputError(f"{folder / 'steadier'} is another world's")
    if starts is not None and not starts.fits(world.latent_shape, len(config.tasks)):
        raise InputError(f"{folder / 'starts.npz'} is damaged, or is another world's")
    return world


def read_config(folder: Path) -> tuple[WorldConfig, list[str]]:
    """A world's `world.json`: its configuration, and the prompts that it knows."""
    manifest = read_json(path := folder / "world.json")
    version = manifest.pop("format_version", None) if isinstance(manifest, dict) else None
    check_version(version, FORMAT_VERSION, path)
    known = {field.name for field in fields(WorldConfig)} | {"prompts"}
    if strays := manifest.keys() - known:
        raise InputError(f"{path} has the key {min(strays)!r}, which no world has")
    if absent := {"fps", "frame_size", "sigmas", "prompts"} - manifest.keys():
        raise InputError(f"{path} lacks the key {min(absent)!r}")
    prompts, reading = manifest.pop("prompts"), manifest.pop("reading", None)
    values: dict[str, Any] = {name: _tuples(value) for name, value in manifest.items()}
    values["text_encoder"] = restored(values.get("text_encoder"), folder)
    config = WorldConfig(**values, reading=reading and Reading.from_json(reading))
    try:
        is_sound = (
            config.fps > 0 and len(config.frame_size) == 2 and min(config.frame_size) > 0 and max(config.sigmas) <= 1
        )
    except (TypeError, ValueError):
        is_sound = False
    if not is_sound:
        raise InputError(f"{path} is damaged: its fps, frame_size or sigmas are not what a world can have")
    return _upgraded(config, read_json(folder / "card.json")) if version == 1 else config, prompts


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _upgraded(config: WorldConfig, card: dict[str, Any]) -> WorldConfig:
    """Version 1 says who played its footage. That came from `record.py`, or else from a `prepare` that cropped it."""
    players, (height, width) = set(card.get("data", {}).get("players", ())), config.frame_size
    if players and players <= RECORDERS_PLAYERS:
        return replace(
            config, reading=Reading(bundled_game=True), payments=((1.0, 1),) if config.reward_range == (0, 1) else None
        )
    return replace(config, reading=Reading(Framing(aspect=width / height))) if players else config


def load_codec(folder: Path, device: torch.device, dtype: torch.dtype) -> Codec:
    own = {kind.__name__: kind for kind in (FrameCodec, PixelCodec)}
    if kind := own.get(read_json(folder / "config.json").get("_class_name")):
        return _load_weights(kind, folder, dtype).to(device, memory_format=torch.channels_last)
    from world_model.release.vae import WanCodec

    return _load_weights(WanCodec, folder, dtype).to(device)


def _load_weights(kind: Any, folder: Path, dtype: torch.dtype) -> Any:
    try:
        with torch.random.fork_rng(devices=[]):  # Building a model draws its first weights.
            model, report = kind.from_pretrained(
                folder, dtype=dtype, use_safetensors=True, local_files_only=True, output_loading_info=True
            )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(f"Cannot load {folder}: {str(error).splitlines()[0]}") from error
    # Diffusers only warns of these, and would leave such weights without values.
    if strays := [*report["missing_keys"], *report["unexpected_keys"]]:
        raise InputError(f"The weights in {folder} do not fit its config.json: see {sorted(strays)[0]}")
    return model.eval().requires_grad_(False)
