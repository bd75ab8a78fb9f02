"""Prompts as embeddings, from the release's UMT5 file or any T5-family encoder in the Transformers layout."""

import html
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from accelerate import cpu_offload
from torch import Tensor, nn

from world_model.runtime.devices import compute_dtype
from world_model.runtime.errors import InputError, MissingExtraError
from world_model.runtime.files import read_json
from world_model.runtime.foreign_weights import adopt, read_pth, shape_of
from world_model.runtime.hub import locate
from world_model.runtime.memory import free_bytes

ENCODER_FILE = "models_t5_umt5-xxl-enc-bf16.pth"
TOKENIZER_FOLDER = "google/umt5-xxl"
ENCODER_FILES = (
    *(ENCODER_FILE, f"{TOKENIZER_FOLDER}/*", "text_encoder/*", "tokenizer/*"),
    *("config.json", "*token*.json", "spiece.model", "model.safetensors*", "model-?????-of-?????.safetensors"),
)
WORDS = 512
PROMPTS_AT_ONCE = 8
WORKING_BYTES = 4 * 2**30  # What a batch of full-length prompts takes in UMT5-XXL, with room to spare.

RENAMES = (
    (r"^token_embedding\.", "shared."),
    (r"^norm\.", "encoder.final_layer_norm."),
    (r"^blocks\.(\d+)\.", r"encoder.block.\1.layer."),
    (r"\.norm1\.", ".0.layer_norm."),
    (r"\.attn\.", ".0.SelfAttention."),
    (r"\.pos_embedding\.embedding\.", ".0.SelfAttention.relative_attention_bias."),
    (r"\.norm2\.", ".1.layer_norm."),
    (r"\.ffn\.gate\.0\.", ".1.DenseReluDense.wi_0."),
    (r"\.ffn\.fc1\.", ".1.DenseReluDense.wi_1."),
    (r"\.ffn\.fc2\.", ".1.DenseReluDense.wo."),
)


def embed_prompts(source: str | None, prompts: Sequence[str], device: torch.device) -> Tensor:
    """(len(prompts), 512, text_dim) on the CPU. The encoder is loaded for this call alone."""
    return torch.stack([pad_words(embedding) for embedding in embed_each(source, prompts, device)])


def pad_words(embedding: Tensor) -> Tensor:
    """Wan attends to all 512 positions, and expects zeros after the prompt's end."""
    return F.pad(embedding, (0, 0, 0, WORDS - len(embedding)))


def embed_each(source: str | None, prompts: Sequence[str], device: torch.device) -> Iterator[Tensor]:
    """Each prompt's embedding without padding, (words, text_dim), on the CPU.

    `source` is the folder or Hub id of a SCOPE release, a diffusers Wan pipeline, or a Transformers text encoder.
    A world's file may have given it, so it is never downloaded here.
    """
    if source is None:
        raise InputError("This world names no text encoder, so it knows only the prompts that it was trained with")
    if not (find_spec("transformers") and find_spec("ftfy")):
        raise MissingExtraError(
            "Prompts need transformers and ftfy: install the extra, pip install 'scopefps[pretrained]'"
        )
    tokenizer, encoder = _load(source, compute_dtype(device))
    if sum(weight.nbytes for weight in encoder.parameters()) + WORKING_BYTES < free_bytes(device):
        encoder.to(device)
    else:
        # Beside the denoiser it would overfill a 24 GB card, so its layers visit the device one at a time.
        cpu_offload(encoder, device)
    for first in range(0, len(prompts), PROMPTS_AT_ONCE):
        cleaned = [clean(prompt) for prompt in prompts[first : first + PROMPTS_AT_ONCE]]
        tokens = tokenizer(cleaned, padding=True, truncation=True, max_length=WORDS, return_tensors="pt")
        with torch.no_grad():
            states = encoder(tokens.input_ids.to(device), tokens.attention_mask.to(device)).last_hidden_state.cpu()
        yield from (state[mask.bool()] for state, mask in zip(states, tokens.attention_mask, strict=True))


def clean(prompt: str) -> str:
    import ftfy

    return " ".join(html.unescape(html.unescape(ftfy.fix_text(prompt))).split())


def _load(source: str, dtype: torch.dtype) -> tuple[Any, nn.Module]:
    from transformers import AutoModelForTextEncoding

    folder = locate(source, ENCODER_FILES, fetch=False)
    if (folder / ENCODER_FILE).exists() or (folder / TOKENIZER_FOLDER).is_dir():
        encoder = _read_release_encoder(folder / ENCODER_FILE).to(dtype)
        return _load_tokenizer(folder / TOKENIZER_FOLDER), encoder
    is_pipeline = (folder / "text_encoder").is_dir()
    tokenizer, weights = (folder / "tokenizer", folder / "text_encoder") if is_pipeline else (folder, folder)
    if not (weights / "config.json").is_file():
        raise FileNotFoundError(f"{folder} holds no text encoder")
    if read_json(weights / "config.json").get("model_type") not in ("t5", "mt5", "umt5"):
        raise InputError(f"{weights} is not a T5, mT5 or UMT5 model")
    encoder, report = AutoModelForTextEncoding.from_pretrained(
        weights, dtype=dtype, output_loading_info=True, trust_remote_code=False, local_files_only=True
    )
    if report["missing_keys"]:
        raise InputError(f"{weights} does not fit the model: {min(report['missing_keys'])} is missing")
    return _load_tokenizer(tokenizer), encoder


def _load_tokenizer(folder: Path) -> Any:
    from transformers import T5Tokenizer

    # Without its vocabulary, Transformers would make an empty tokenizer that reads every word as unknown.
    if not any((folder / name).is_file() for name in ("tokenizer.json", "spiece.model")):
        raise FileNotFoundError(f"The tokenizer is missing: {folder} has neither tokenizer.json nor spiece.model")
    # By name: AutoTokenizer would look at config.json, and has nothing that reads a lone spiece.model for UMT5.
    return T5Tokenizer.from_pretrained(folder, local_files_only=True)


def _read_release_encoder(path: Path) -> nn.Module:
    from transformers import UMT5Config, UMT5EncoderModel

    weights = read_pth(path, RENAMES)
    layer = "encoder.block.0.layer"
    vocabulary, width = shape_of(weights, "shared.weight", path)
    heads = shape_of(weights, f"{layer}.0.SelfAttention.relative_attention_bias.weight", path)[1]
    config = UMT5Config(
        vocab_size=vocabulary,
        d_model=width,
        d_kv=shape_of(weights, f"{layer}.0.SelfAttention.q.weight", path)[0] // heads,
        d_ff=shape_of(weights, f"{layer}.1.DenseReluDense.wi_0.weight", path)[0],
        num_heads=heads,
        num_layers=1 + max(int(name.split(".")[2]) for name in weights if name.startswith("encoder.block.")),
        feed_forward_proj="gated-gelu",
    )
    with torch.device("meta"):
        encoder = UMT5EncoderModel(config)
    adopt(encoder, weights | {"encoder.embed_tokens.weight": weights["shared.weight"]}, path)
    encoder.set_input_embeddings(encoder.shared)  # One table under two names; apart, each would be copied.
    return encoder
