"""Opening a world from its folder."""

from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from world_model.model.codec import Codec, FrameCodec
from world_model.model.transformer import ScopeTransformer
from world_model.runtime.devices import compute_dtype, resolve_device
from world_model.runtime.files import check_version, read_json
from world_model.runtime.hub import locate
from world_model.stepping.starts import StartBank
from world_model.world import FORMAT_VERSION, World, WorldConfig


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

    manifest = read_json(folder / "world.json")
    version = manifest.pop("format_version", None) if isinstance(manifest, dict) else None
    check_version(version, FORMAT_VERSION, folder / "world.json")
    prompts = manifest.pop("prompts")
    fields: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in manifest.items()}
    config, dtype = WorldConfig(**fields), dtype or compute_dtype(device)
    embeddings = load_file(folder / "prompts.safetensors")["embeddings"].unbind() if prompts else ()
    return World(
        config,
        _load_weights(ScopeTransformer, folder / "transformer", dtype).to(device),
        load_codec(folder / "codec", device, dtype),
        StartBank.load(folder / "starts.npz") if config.tasks else None,
        dict(zip(prompts, embeddings, strict=True)),
        read_json(folder / "card.json"),
    )


def load_codec(folder: Path, device: torch.device, dtype: torch.dtype) -> Codec:
    if read_json(folder / "config.json").get("_class_name") == FrameCodec.__name__:
        return _load_weights(FrameCodec, folder, dtype).to(device, memory_format=torch.channels_last)
    from world_model.release.vae import WanCodec

    return _load_weights(WanCodec, folder, dtype).to(device)


def _load_weights(kind: Any, folder: Path, dtype: torch.dtype) -> Any:
    try:
        with torch.random.fork_rng(devices=[]):  # Building a model draws its first weights.
            model, report = kind.from_pretrained(
                folder, dtype=dtype, use_safetensors=True, local_files_only=True, output_loading_info=True
            )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise ValueError(f"Cannot load {folder}: {str(error).splitlines()[0]}") from error
    # Diffusers only warns of these, and would leave such weights without values.
    if strays := [*report["missing_keys"], *report["unexpected_keys"]]:
        raise ValueError(f"The weights in {folder} do not fit its config.json: see {sorted(strays)[0]}")
    return model.eval().requires_grad_(False)
