"""Captions, embedded once and kept on disk, so that training never holds the text encoder."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
from rich.progress import track
from safetensors.torch import load_file
from torch import Tensor

from world_model.files import atomic
from world_model.release.text import embed_each, pad_words
from world_model.tensor_files import write_tensors
from world_model.training.parallel import Ranks


@dataclass(frozen=True)
class CaptionCache:
    """One file for each distinct caption, without its padding. Safe to read in data loader workers."""

    folder: Path
    encoder: str  # see `world_model.release.text.embed_each`

    def fill(self, captions: Iterable[str], ranks: Ranks) -> None:
        """Embeds the captions that are not there yet, each rank taking a share."""
        share = sorted(set(captions))[ranks.rank :: ranks.size]
        # By length, so that a batch holds little padding.
        if missing := sorted((caption for caption in share if not self._path(caption).exists()), key=len):
            embedded = zip(missing, embed_each(self.encoder, missing, ranks.device), strict=True)
            for caption, embedding in track(embedded, "Embedding captions", len(missing), disable=not ranks.is_first):
                with atomic(self._path(caption)) as partial:
                    write_tensors({"embedding": embedding.to(torch.bfloat16)}, partial)
        ranks.barrier()

    def __getitem__(self, caption: str) -> Tensor:
        """bfloat16 (512, text_dim), with zeros after the caption's end."""
        return pad_words(load_file(self._path(caption))["embedding"])

    def _path(self, caption: str) -> Path:
        return self.folder / f"{hashlib.sha256(repr((self.encoder, caption)).encode()).hexdigest()[:32]}.safetensors"
