"""The release's denoiser shards in a `ScopeTransformer`, which has the same parameter names."""

import re
from contextlib import suppress
from pathlib import Path

import torch
from diffusers.models.modeling_utils import ModelMixin

from world_model.runtime.errors import InputError
from world_model.runtime.files import read_json
from world_model.runtime.foreign_weights import adopt
from world_model.runtime.hub import locate
from world_model.runtime.tensor_files import Shapes, read_shapes, read_tensors, require_shapes

SHARD = re.compile(r"model-\d{5}-of-(\d{5})\.safetensors")
SINGLE_FILE = "SCOPE.safetensors"
SAME_NAMES = ("dim", "ffn_dim", "num_heads", "num_layers", "text_dim", "freq_dim", "eps")


def read_denoiser[Model: ModelMixin](
    kind: type[Model], source: str | Path, device: torch.device | str = "cpu", dtype: torch.dtype | None = None
) -> Model:
    """The frozen denoiser of a release folder or Hub id, by default in the precision in which it is stored."""
    folder = locate(source)
    files = denoiser_files(folder)
    if not files:
        raise FileNotFoundError(f"{folder} has neither model-*-of-*.safetensors nor {SINGLE_FILE}")
    model = _empty_model(kind, folder, read_shapes(files))
    adopt(model, {name: tensor.to(device, dtype) for name, tensor in read_tensors(files)}, folder)
    return model


def denoiser_files(folder: Path) -> list[Path]:
    """The files that should hold the denoiser: any one shard tells how many there are."""
    totals = {int(match[1]) for path in folder.glob("model-*") if (match := SHARD.fullmatch(path.name))}
    if len(totals) > 1:
        raise InputError(f"{folder} holds shards of more than one model: sets of {sorted(totals)}")
    shards = [folder / f"model-{1 + i:05}-of-{total:05}.safetensors" for total in totals for i in range(total)]
    return shards or list(folder.glob(SINGLE_FILE))


def _empty_model[Model: ModelMixin](kind: type[Model], folder: Path, shapes: Shapes) -> Model:
    """The model that config.json describes if the weights fit it, and otherwise the release's fixed one."""
    candidates = []
    with torch.device("meta"):
        # The official code never reads this file, so the published one may hold anything.
        with suppress(OSError, ValueError, KeyError, TypeError):
            config = read_json(folder / "config.json")
            described = kind(
                **{name: config[name] for name in SAME_NAMES},
                latent_channels=config["in_dim"],
                frames_per_latent=config["action_config"]["vae_time_compression_ratio"],
                action_window=config["action_config"]["windows_size"],
            )
            candidates.append(described)
        candidates.append(kind())

    def misfits(model: Model) -> int:
        return len(shapes.items() ^ {(name, tuple(value.shape)) for name, value in model.state_dict().items()})

    closest = min(candidates, key=misfits)
    require_shapes(shapes, closest.state_dict(), f"The denoiser in {folder}")
    return closest
