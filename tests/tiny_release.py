"""Tiny random models on disk, in the layouts of the SCOPE release and of a diffusers Wan pipeline.

The release's names are spelled out here from its module structure, not derived from the loader's own tables.
"""

import shutil
import string
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from diffusers import WanTransformer3DModel
from PIL import Image

from world_model.data import Clip, StoreWriter
from world_model.pad import BUTTON_COLUMNS
from world_model.release.vae import wan22_codec

GOLDEN = Path(__file__).parent / "golden"


@cache
def tiny_vae():
    torch.manual_seed(0)
    return wan22_codec(encoder_width=4, decoder_width=8).vae.eval()


@cache
def tiny_text_encoder():
    from transformers import UMT5Config, UMT5EncoderModel

    torch.manual_seed(0)
    config = UMT5Config(vocab_size=64, d_model=16, d_kv=4, num_heads=3, d_ff=24, num_layers=2)
    return UMT5EncoderModel(config).eval()


def tiny_tokenizer():
    from transformers import T5Tokenizer

    pieces = ["<pad>", "</s>", "<unk>", "\N{LOWER ONE EIGHTH BLOCK}", *string.ascii_lowercase, "&"]
    return T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0)


def write_release(folder, with_text=True):
    shutil.copytree(GOLDEN / "tiny", folder, copy_function=shutil.copyfile)
    folder.chmod(0o755)
    torch.save(_official_vae(tiny_vae()), folder / "Wan2.2_VAE.pth")
    if with_text:
        torch.save(_official_text_encoder(tiny_text_encoder()), folder / "models_t5_umt5-xxl-enc-bf16.pth")
        tiny_tokenizer().save_pretrained(folder / "google" / "umt5-xxl")
    return folder


def write_wan(folder):
    torch.manual_seed(0)
    size = {"num_attention_heads": 2, "attention_head_dim": 32, "ffn_dim": 48, "num_layers": 2, "freq_dim": 32}
    transformer = WanTransformer3DModel(in_channels=48, out_channels=48, text_dim=16, **size).eval()
    for parameter in transformer.parameters():  # Norms start at 1, where a mix-up of two would not show.
        parameter.data.add_(0.05 * torch.randn_like(parameter))
    transformer.save_pretrained(folder / "transformer", max_shard_size="300KB")
    tiny_vae().save_pretrained(folder / "vae")
    tiny_text_encoder().save_pretrained(folder / "text_encoder")
    tiny_tokenizer().save_pretrained(folder / "tokenizer")
    return transformer


def write_actions(path, actions):
    """A Parquet file with the columns of the release's examples."""
    buttons = dict(zip(BUTTON_COLUMNS, actions[:, 4:].T.astype(np.int32), strict=True))
    pq.write_table(pa.table({"j_left": actions[:, :2].tolist(), "j_right": actions[:, 2:4].tolist(), **buttons}), path)
    return path


def write_picture(path, seed=0):
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (3, 5, 3), np.uint8)).resize((100, 60)).save(path)
    return path


def write_captioned_store(path):
    """Three clips of 32x32 that drift with the right stick. The last button is unlabelled, and one is held out."""
    rng, known = np.random.default_rng(0), np.tile(np.arange(10) < 9, (14, 1))
    with StoreWriter(path) as writer:
        for name, caption, split in (("a", "a town", "train"), ("b", "a town", "train"), ("c", "hills", "val")):
            picture, turns = rng.integers(0, 256, (32, 32, 3), np.uint8), rng.integers(-1, 2, 14)
            frames = np.stack([np.roll(picture, -shift, 1) for shift in turns.cumsum() - turns])
            actions = ((rng.random((14, 10)) < 0.3) & known).astype(np.float32)
            actions[:, 2] = turns
            labels = {"caption": caption, "split": split, "known": known, "rewards": (turns > 0).astype(np.float32)}
            writer.add(Clip(frames, actions, 20, name, **labels))
    return path


def _flatten(modules):
    return {
        f"{prefix}.{name}": weight for prefix, module in modules.items() for name, weight in module.state_dict().items()
    }


def _official_vae(vae):
    def residual(prefix, block):
        layers = {"residual.0": block.norm1, "residual.2": block.conv1, "residual.3": block.norm2}
        layers |= {"residual.6": block.conv2, "shortcut": block.conv_shortcut}
        return {f"{prefix}.{name}": layer for name, layer in layers.items()}

    modules = {"conv1": vae.quant_conv, "conv2": vae.post_quant_conv}
    for side, way, coder in (("encoder", "down", vae.encoder), ("decoder", "up", vae.decoder)):
        modules |= {f"{side}.conv1": coder.conv_in, f"{side}.head.0": coder.norm_out, f"{side}.head.2": coder.conv_out}
        modules |= residual(f"{side}.middle.0", coder.mid_block.resnets[0])
        modules |= {f"{side}.middle.1": coder.mid_block.attentions[0]}
        modules |= residual(f"{side}.middle.2", coder.mid_block.resnets[1])
        for i, stage in enumerate(getattr(coder, f"{way}_blocks")):
            prefix = f"{side}.{way}samples.{i}.{way}samples"
            for j, block in enumerate(stage.resnets):
                modules |= residual(f"{prefix}.{j}", block)
            if (resampler := getattr(stage, f"{way}sampler")) is not None:
                modules[f"{prefix}.{len(stage.resnets)}"] = resampler
    return _flatten(modules)


def _official_text_encoder(model):
    modules = {"token_embedding": model.shared, "norm": model.encoder.final_layer_norm}
    for i, block in enumerate(model.encoder.block):
        first, second = block.layer
        attention, mlp = first.SelfAttention, second.DenseReluDense
        layers = {f"attn.{name}": getattr(attention, name) for name in "qkvo"}
        layers |= {"norm1": first.layer_norm, "pos_embedding.embedding": attention.relative_attention_bias}
        layers |= {"norm2": second.layer_norm, "ffn.gate.0": mlp.wi_0, "ffn.fc1": mlp.wi_1, "ffn.fc2": mlp.wo}
        modules |= {f"blocks.{i}.{name}": layer for name, layer in layers.items()}
    return _flatten(modules)
