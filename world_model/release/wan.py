"""A Wan video model in the diffusers layout, as the backbone of a new world. This is how SCOPE was made."""

from pathlib import Path

import torch
from diffusers import AutoencoderKLWan

from world_model.model.action_module import ActionModule
from world_model.model.transformer import PATCH, ScopeTransformer
from world_model.release.folder import official_config
from world_model.release.vae import WanCodec
from world_model.runtime.errors import InputError
from world_model.runtime.files import read_json
from world_model.runtime.foreign_weights import adopt, rename
from world_model.runtime.tensor_files import read_tensors
from world_model.world import World

RENAMES = (
    (r"\.attn1\.", ".self_attn."),
    (r"\.attn2\.", ".cross_attn."),
    (r"\.to_([qkv])\.", r".\1."),
    (r"\.to_out\.0\.", ".o."),
    (r"\.norm2\.", ".norm3."),
    (r"\.ffn\.net\.0\.proj\.", ".ffn.0."),
    (r"\.ffn\.net\.2\.", ".ffn.2."),
    (r"^scale_shift_table$", "head.modulation"),
    (r"\.scale_shift_table$", ".modulation"),
    (r"^proj_out\.", "head.head."),
    (r"^condition_embedder\.(text|time)_embedder\.linear_1\.", r"\1_embedding.0."),
    (r"^condition_embedder\.(text|time)_embedder\.linear_2\.", r"\1_embedding.2."),
    (r"^condition_embedder\.time_proj\.", "time_projection.1."),
)


def from_wan(name: str) -> str:
    """Our name for a parameter of diffusers' `WanTransformer3DModel`."""
    return rename(name, RENAMES)


def is_wan(folder: Path) -> bool:
    config = folder / "transformer" / "config.json"
    return config.is_file() and read_json(config).get("_class_name") == "WanTransformer3DModel"


def load_wan(folder: Path, dtype: torch.dtype) -> World:
    """A world on the CPU that computes what the Wan model does. Only its new action modules require gradients."""
    if (folder / "transformer_2").is_dir():
        raise InputError(
            f"{folder} has two transformers, each for half of the noise levels. Use a Wan with one, "
            "such as Wan2.2-TI2V-5B"
        )
    codec = load_wan_vae(folder / "vae", dtype)
    config = official_config(str(folder.resolve()))
    return World(config, _load_backbone(folder / "transformer", codec.frames_per_latent, dtype), codec)


def load_wan_vae(folder: Path, dtype: torch.dtype) -> WanCodec:
    config = AutoencoderKLWan.extract_init_dict(read_json(folder / "config.json"))[0]
    with torch.device("meta"):
        codec = WanCodec(config.pop("z_dim"), config)
    adopt(codec.vae, dict(read_tensors(_weight_files(folder))), folder, dtype)
    return codec.eval()


def _load_backbone(folder: Path, frames_per_latent: int, dtype: torch.dtype) -> ScopeTransformer:
    wan = read_json(folder / "config.json")
    if wan.get("image_dim") or wan["in_channels"] != wan["out_channels"] or wan["patch_size"] != [1, PATCH, PATCH]:
        raise InputError(f"{folder} is not a text-to-video Wan model, such as Wan2.2-TI2V-5B or Wan2.1-T2V-1.3B")
    dim, heads = wan["num_attention_heads"] * wan["attention_head_dim"], wan["num_attention_heads"]
    with torch.device("meta"):
        model = ScopeTransformer(
            dim=dim,
            num_heads=heads,
            latent_channels=wan["in_channels"],
            frames_per_latent=frames_per_latent,
            **{name: wan[name] for name in ("ffn_dim", "num_layers", "text_dim", "freq_dim", "eps")},
        )
    for block in model.blocks:
        block.action_attn = None
    adopt(model, {from_wan(name): tensor.to(dtype) for name, tensor in read_tensors(_weight_files(folder))}, folder)
    for block in model.blocks:
        block.action_attn = ActionModule(dim, heads, model.action_rows, False, wan["eps"]).to(dtype)
    return model


def _weight_files(folder: Path) -> list[Path]:
    index = folder / "diffusion_pytorch_model.safetensors.index.json"
    names = set(read_json(index)["weight_map"].values()) if index.exists() else {"diffusion_pytorch_model.safetensors"}
    return [folder / name for name in sorted(names)]
