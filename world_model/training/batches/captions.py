"""Captions, embedded once and kept on disk, so that training never holds the text encoder."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from world_model.model.prompts import embed_each, pad_words
from world_model.runtime.files import atomic
from world_model.runtime.tensor_files import write_tensors
from world_model.training.parallel import Ranks


@dataclass(frozen=True)
class CaptionCache:
    """One file for each distinct caption, without its padding."""

    folder: Path
    encoder: str  # as `embed_each` takes it

    def fill(self, captions: Iterable[str], ranks: Ranks, report: Callable[[float], None]) -> None:
        """Embeds the captions that are not there yet, each rank taking a share."""
        share = sorted(set(captions))[ranks.rank :: ranks.size]
        # By length, so that a batch holds little padding.
        if missing := sorted((caption for caption in share if not self._path(caption).exists()), key=len):
            for index, embedding in enumerate(embed_each(self.encoder, missing, ranks.device)):
                with atomic(self._path(missing[index])) as partial:
                    write_tensors({"embedding": embedding.to(torch.bfloat16)}, partial)
                report((index + 1) / len(missing))
        ranks.barrier()

    def __getitem__(self, caption: str) -> Tensor:
        """bfloat16 (512, text_dim), with zeros after the caption's end."""
        return pad_words(load_file(self._path(caption))["embedding"])

    def _path(self, caption: str) -> Path:
        return self.folder / f"{hashlib.sha256(repr((self.encoder, caption)).encode()).hexdigest()[:32]}.safetensors"
