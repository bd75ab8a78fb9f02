"""Named model sizes, each with the recipe that suits it."""

from dataclasses import dataclass, field
from typing import Any, Literal

PresetName = Literal["tiny", "moving", "bundled", "medium", "large", "release"]

CAUSAL = {"causal_window": 8, "past_latents": 2}
STREAMING = CAUSAL | {"prediction": "clean", "action_injection": "both", "freq_dim": 64}


@dataclass(frozen=True)
class Preset:
    transformer: dict[str, Any]  # arguments of ScopeTransformer; the data and the codec supply the rest
    codec: dict[str, Any] = field(default_factory=dict)  # arguments of FrameCodec
    steps: int = 30_000
    codec_steps: int = 12_000
    batch_size: int = 128
    cpu_batch_size: int = 8
    clip_length: int = 16
    learning_rate: float = 3e-3
    one_pass_share: float = 0.5
    muon: bool = True  # False gives the matrices to Adam too, as Wan was trained

    def bytes_per_clip(self, frame_size: tuple[int, int]) -> int:
        """An upper estimate of what a clip keeps for the backward pass, in mixed precision and without compilation."""
        model, draws = self.transformer, 2 if self.one_pass_share else 1
        tokens = draws * self.clip_length * frame_size[0] * frame_size[1] // 16**2
        return int(tokens * model["num_layers"] * (110 * model["dim"] + 4 * model["ffn_dim"]))


def _size(dim: int, ffn_dim: int, num_heads: int, num_layers: int) -> dict[str, Any]:
    return {"dim": dim, "ffn_dim": ffn_dim, "num_heads": num_heads, "num_layers": num_layers}


PRESETS: dict[PresetName, Preset] = {
    "tiny": Preset(
        STREAMING | _size(64, 128, 2, 2),
        {"latent_channels": 8, "fine_width": 16, "coarse_width": 32},
        steps=2000,
        codec_steps=1000,
        batch_size=16,
        clip_length=6,
        learning_rate=1e-2,
    ),
    "bundled": Preset(STREAMING | _size(256, 768, 4, 4)),
    "moving": Preset(
        STREAMING | _size(64, 128, 2, 1) | {"causal_window": 3, "mover_width": 32},
        steps=10_000,
        batch_size=64,
        cpu_batch_size=16,
        clip_length=3,
        learning_rate=5e-3,
        one_pass_share=1.0,
    ),
    "medium": Preset(
        STREAMING | _size(512, 2048, 8, 10),
        {"latent_channels": 16, "fine_width": 128, "coarse_width": 192},
        steps=100_000,
        codec_steps=40_000,
        batch_size=32,
        learning_rate=1.5e-3,
    ),
    "large": Preset(
        STREAMING | _size(1024, 4096, 8, 20) | {"causal_window": 16},
        {"latent_channels": 16, "fine_width": 192, "coarse_width": 384},
        steps=200_000,
        codec_steps=100_000,
        batch_size=16,
        clip_length=24,
        learning_rate=5e-4,
        one_pass_share=0.0,
    ),
    "release": Preset(
        _size(3072, 14336, 24, 30),
        steps=100_000,
        batch_size=8,
        clip_length=20,
        learning_rate=3e-5,
        one_pass_share=0.0,
        muon=False,
    ),
}


def preset_of_width(dim: int) -> PresetName:
    """The preset whose recipe is safe for a model of this width: the smallest that is no narrower."""
    wide_enough = (name for name, preset in PRESETS.items() if preset.transformer["dim"] >= dim and name != "moving")
    return next(wide_enough, "release")
