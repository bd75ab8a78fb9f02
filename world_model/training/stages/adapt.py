"""Starting from trained weights: another configuration around them, and the choice of what learns."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from world_model.loading import load_world
from world_model.model.block import OutcomeHead
from world_model.model.transformer import ScopeTransformer
from world_model.release.wan import is_wan, load_wan
from world_model.runtime.errors import MissingExtraError
from world_model.runtime.hub import locate
from world_model.world import World

Tuning = Literal["all", "actions", "lora"]

SCENES = "scene_embedding"
ACTION_PARAMETER = re.compile(r"action_attn\.|pad_embedding\.")
LORA_TARGET = re.compile(r".*\.((self|cross|mouse)_attn\.[qkvo]|ffn\.[02])")


def load_base(source: str | Path, dtype: torch.dtype) -> World:
    """A world, the release or a diffusers Wan pipeline, on the CPU. What it has learned is frozen."""
    folder = locate(source)
    return load_wan(folder, dtype) if is_wan(folder) else load_world(folder, "cpu", dtype)


def extended(base: ScopeTransformer, **changes: Any) -> ScopeTransformer:
    """The weights of `base`, not copied, in a model with `changes` to its configuration.

    `null_action`, `past_latents`, `causal_window`, `keeps_past` and `outcomes` can be switched on, and `scenes`
    appended to. The inputs that they add start at zero, so they change no output until they are trained. Only what is
    new requires gradients.
    """
    with torch.device("meta"):
        model = ScopeTransformer.from_config(base.config, **changes)
    kept = dict(base.named_parameters())
    old_scenes = kept.pop(SCENES, None) if len(model.config.scenes) > len(base.config.scenes) else None
    new = {name: meta for name, meta in model.named_parameters() if name not in kept}
    weights = {name: torch.zeros_like(meta, device=base.device, dtype=base.dtype) for name, meta in new.items()}
    if old_scenes is not None:
        weights[SCENES][:, : old_scenes.shape[1]] = old_scenes.detach()
    model.load_state_dict(
        weights | {name: kept[name].detach() for name in model.state_dict() if name in kept}, assign=True
    )
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(name in new or kept[name].requires_grad)
    if model.outcome_head is not None and base.outcome_head is None:
        model.outcome_head = OutcomeHead(model.config.dim, model.config.eps).to(base.device)
    return model


def choose_trained(model: ScopeTransformer, tuning: Tuning, lora_rank: int = 8) -> None:
    """Unfreezes everything or the action modules, or adds LoRA to the frozen layers. What is new always learns.

    What learns becomes float32. The rest keeps its precision, which halves a frozen bfloat16 backbone.
    """
    if tuning == "lora":
        _add_lora(model, lora_rank)
    for name, parameter in model.named_parameters():
        if parameter.requires_grad or tuning == "all" or (tuning == "actions" and ACTION_PARAMETER.search(name)):
            parameter.data = parameter.data.float()
            parameter.requires_grad_(True)


def _add_lora(model: ScopeTransformer, rank: int) -> None:
    try:
        from peft import LoraConfig, inject_adapter_in_model
    except ImportError as error:
        raise MissingExtraError("LoRA needs peft: install the extra, pip install 'scopefps[pretrained]'") from error

    learning = [parameter for parameter in model.parameters() if parameter.requires_grad]
    targets = [
        name
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear) and LORA_TARGET.fullmatch(name) and not layer.weight.requires_grad
    ]
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=targets), model)
    for parameter in learning:  # peft has just frozen all but its own.
        parameter.requires_grad_(True)


def merge_lora(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The weights of a plain model that computes the same. Without LoRA, they are returned as they are.

    It works on names, where peft's own merge needs a live model: these weights are averaged, and gathered from ranks.
    """
    merged = {name.replace(".base_layer.", "."): tensor for name, tensor in weights.items() if ".lora_" not in name}
    for name, down in weights.items():
        layer, found, _ = name.partition(".lora_A.")
        if found:
            base, up = merged[f"{layer}.weight"], weights[name.replace(".lora_A.", ".lora_B.")]
            merged[f"{layer}.weight"] = torch.addmm(base.float(), up.float(), down.float()).to(base.dtype)
    return merged
