"""A world: a transformer, its codec, the moments that dreams begin from, and a card that says where it came from."""

import shutil
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from world_model.config import WorldConfig
from world_model.model.codec import Codec, latent_shape
from world_model.model.prompts import embed_prompts
from world_model.model.steadier import Steadier
from world_model.model.transformer import ScopeTransformer, scene_numbers
from world_model.pad import CONTROLS
from world_model.runtime.errors import InputError
from world_model.runtime.files import atomic, write_json
from world_model.runtime.folders import as_path, portable
from world_model.runtime.hub import CLONE_FILE
from world_model.stepping.causal import CausalStepper
from world_model.stepping.clip import LATENTS_PER_STEP, ClipStepper, require_clip_room
from world_model.stepping.interface import Start, Stepper
from world_model.stepping.sampling import NEGATIVE_PROMPT, ClipDenoiser
from world_model.stepping.starts import StartBank

# Version 2 added the reading, the payments, the reward's bands and the steadier, and made the text encoder's
# path relative.
FORMAT_VERSION = 2


@dataclass
class World:
    config: WorldConfig
    transformer: ScopeTransformer
    codec: Codec
    starts: StartBank | None = None
    prompts: dict[str, Tensor] = field(default_factory=dict)  # embedded, (words, text_dim); the first is the default
    card: dict[str, Any] = field(default_factory=dict)
    folder: Path | None = None  # where it was loaded from
    steadier: Steadier | None = None

    @property
    def device(self) -> torch.device:
        return self.transformer.device

    @property
    def tasks(self) -> tuple[str, ...]:
        return self.config.tasks

    @property
    def frames_per_step(self) -> int:
        stride = self.transformer.config.frames_per_latent
        is_clip = self.transformer.config.causal_window is None
        return stride * min(LATENTS_PER_STEP, (self.config.clip_frames - 1) // stride) if is_clip else stride

    @cached_property
    def latent_shape(self) -> tuple[int, int, int]:
        """(channels, h, w) of one latent frame."""
        return latent_shape(self.codec, self.config.frame_size)

    def scene_numbers(self, names: Iterable[str]) -> Tensor:
        """A steadier keeps the transformer's numbers, if that has any."""
        return scene_numbers((self.steadier or self.transformer).config, names)

    def stepper(
        self, batch_size: int, guidance: float = 1.0, prompt: str | None = None, decodes: bool = True
    ) -> Stepper:
        """A batch of dreams. `guidance` is the Action-CFG scale, and 1 turns it off.

        Without `decodes`, a step gives latents and no frames.
        """
        if not decodes and (self.transformer.config.causal_window is None or self.codec.frames_per_latent > 1):
            raise InputError("Only a streaming world with a latent for each frame can skip its decoder")
        if self.transformer.config.causal_window is None:
            return self.clip_stepper(batch_size, guidance, prompt, self.frames_per_step // self.codec.frames_per_latent)
        return CausalStepper(
            self.transformer, self.codec, self.config, batch_size, guidance, self.text(prompt), decodes, self.steadier
        )

    def clip_stepper(self, batch_size: int, guidance: float, prompt: str | None, new_latents: int) -> ClipStepper:
        config = self.config
        require_clip_room(self.transformer, self.codec, config.frame_size, batch_size, 1 + new_latents)
        negative = None
        if config.text_guidance != 1:
            self._embed(prompt, NEGATIVE_PROMPT)
            negative = self.text(NEGATIVE_PROMPT)
        text = self.text(prompt)
        self.transformer.compile_blocks()
        denoiser = ClipDenoiser(
            self.transformer, config.sigmas, text, negative, config.text_guidance, guidance, config.controls
        )
        return ClipStepper(denoiser, self.codec, config.frame_size, batch_size, new_latents)

    def text(self, prompt: str | None = None) -> Tensor | None:
        """The embedded prompt, (1, words, text_dim), or None in a world without text."""
        if self.transformer.config.text_dim is None:
            if prompt:
                raise InputError("This world was trained without captions, so it takes no prompt")
            return None
        self._embed(prompt)
        return self.prompts[next(iter(self.prompts)) if prompt is None else prompt][None].to(self.device)

    def _embed(self, *prompts: str | None) -> None:
        """All in one go, since the text encoder is slow to load. The default stays first."""
        wanted = dict.fromkeys([next(iter(self.prompts), ""), *(prompt for prompt in prompts if prompt is not None)])
        if missing := [prompt for prompt in wanted if prompt not in self.prompts]:
            self.prompts.update(
                zip(missing, embed_prompts(self.config.text_encoder, missing, self.device), strict=True)
            )

    @torch.no_grad()
    def start_from(self, frames: Tensor, actions: Tensor | None = None, scene: Tensor | None = None) -> Start:
        """Begins dreams at the last of `frames`, uint8 (batch, time, H, W, 3).

        `actions`, (batch, rows, 10), is the input that led to that frame. What is missing of either is taken as
        standing still, so a single picture will do. `scene` is from `scene_numbers`.
        """
        config, frames = self.transformer.config, frames.to(self.device)
        context, stride = max(config.past_latents, 1), config.frames_per_latent
        recent = torch.arange(-1 - stride * (context - 1), 0, device=self.device).clamp(min=-frames.shape[1])
        rows = self.transformer.action_rows - stride
        lead_up = torch.zeros(len(frames), rows, len(CONTROLS), device=self.device)
        if actions is not None:
            lead_up = torch.cat([lead_up, actions.to(lead_up)], 1)[:, actions.shape[1] :]
        scene = lead_up.new_zeros(len(frames), dtype=torch.int64) if scene is None else scene.to(self.device)
        return Start(frames[:, -1], self.codec.encode(frames[:, recent]), lead_up, scene)

    def save(self, folder: Path) -> None:
        """Writes the world as a new folder, with its weights in their present precision."""
        if folder.exists() and any(folder.iterdir()):
            raise FileExistsError(f"{folder} exists already, and a world is never overwritten")
        with atomic(folder) as partial:
            for name, model in (("transformer", self.transformer), ("codec", self.codec), ("steadier", self.steadier)):
                if model is not None:
                    model.register_to_config(_name_or_path=None)  # Diffusers would record where it came from.
                    model.save_pretrained(str(partial / name))
            if self.starts is not None:
                self.starts.save(partial / "starts.npz")
            if self.prompts:
                embeddings = torch.stack([embedding.cpu() for embedding in self.prompts.values()])
                save_file({"embeddings": embeddings}, partial / "prompts.safetensors")
            write_json(partial / "card.json", self.card)
            manifest = {"format_version": FORMAT_VERSION, **asdict(self.config), "prompts": list(self.prompts)}
            manifest["text_encoder"] = portable(as_path(self.config.text_encoder), folder)
            if self.folder is not None and (self.folder / CLONE_FILE).exists():
                shutil.copyfile(self.folder / CLONE_FILE, partial / CLONE_FILE)
            write_json(partial / "world.json", manifest)
            for weights in partial.rglob("*.safetensors"):  # Written for their owner alone, whatever the umask.
                shutil.copymode(partial / "world.json", weights)
