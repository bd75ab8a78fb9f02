"""The agent's network, its file, and the player that runs it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor, nn

from agents.policy.distribution import PadDistribution
from agents.policy.files import load_tensors, save_tensors
from agents.policy.optimizer import MuonAdam
from agents.view import VIEW_SPACE, fit, stack
from scope_env.spaces import action_space
from world_model.pad import BUTTONS, CONTROLS
from world_model.runtime.devices import compute_dtype, mixed_precision

POLICY_FILE = "policy.safetensors"
# Fire starts at even odds. The other buttons start mostly off, since each of them interrupts or hinders firing.
BUTTON_LOGITS = (0.0, -3.0, -3.0, -3.0, -3.0, -3.0)


class FrameEncoder(BaseFeaturesExtractor):
    """uint8 (B, C, H, W) to float32 (B, 256). An enemy is a few pixels wide, so columns are merged later than rows."""

    # Neighbouring columns are read as channels. In channels-last memory that is free, and it fills the matrix units,
    # which six channels would leave mostly idle.
    COLUMNS = 4

    def __init__(self, observation_space: spaces.Box) -> None:
        super().__init__(observation_space, features_dim=256)
        channels, height, width = observation_space.shape
        self.convolutions = nn.Sequential(
            nn.Conv2d(channels * self.COLUMNS, 32, (4, 1), stride=(4, 1)),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, 32, 3, stride=(2, 1), padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, 32, 3, stride=2, padding=1),
            nn.ReLU(inplace=True),
        )
        cells = self.convolutions(torch.zeros(channels * self.COLUMNS, height, width // self.COLUMNS)).numel()
        self.head = nn.Sequential(nn.Linear(cells, self.features_dim), nn.LayerNorm(self.features_dim), nn.ReLU())

    def forward(self, views: Tensor) -> Tensor:
        batch, channels, height, _ = views.shape
        pixels = views.permute(0, 2, 3, 1).reshape(batch, height, -1, channels * self.COLUMNS).permute(0, 3, 1, 2)
        with mixed_precision(views.device):
            cells = self.convolutions(pixels.to(compute_dtype(views.device), copy=True).sub_(64).mul_(1 / 64))
            return self.head(cells.permute(0, 2, 3, 1).flatten(1)).float()


class PadPolicy(ActorCriticPolicy):
    """An SB3 policy for the pad, from stacked frames. It works with stock PPO as well as with DevicePPO."""

    def __init__(
        self, observation_space: spaces.Space, action_space: spaces.Space, lr_schedule: Schedule, **options: Any
    ):
        defaults: dict[str, Any] = {
            "features_extractor_class": FrameEncoder,
            "optimizer_class": MuonAdam,
            "net_arch": [],
            "log_std_init": -0.5,
        }
        super().__init__(observation_space, action_space, lr_schedule, **(defaults | options))

    def _build(self, lr_schedule: Schedule) -> None:
        if not self.share_features_extractor or self.use_sde or not isinstance(self.features_extractor, FrameEncoder):
            raise ValueError("PadPolicy has one shared FrameEncoder, and does not support use_sde")
        self.action_dist = PadDistribution(len(CONTROLS))
        super()._build(lr_schedule)
        cast(Tensor, self.action_net.bias).data[BUTTONS] = torch.tensor(BUTTON_LOGITS)

    # These three hand the encoder the bytes themselves. SB3's versions first copy every frame to float32.
    def extract_features(self, obs: Any, features_extractor: Any = None) -> Tensor:
        return self.features_extractor(obs)

    def get_distribution(self, obs: Any) -> PadDistribution:
        return self._get_action_dist_from_latent(self.mlp_extractor.forward_actor(self.extract_features(obs)))

    def predict_values(self, obs: Any) -> Tensor:
        return self.value_net(self.mlp_extractor.forward_critic(self.extract_features(obs)))

    def _get_action_dist_from_latent(self, latent_pi: Tensor) -> PadDistribution:
        # A new object each time: the shared one would keep the last minibatch's autograd graph alive.
        return PadDistribution(len(CONTROLS)).proba_distribution(self.action_net(latent_pi), self.log_std)

    @torch.no_grad()
    def act(self, views: Tensor, generator: torch.Generator, deterministic: bool = False) -> Tensor:
        """Actions (B, 10) for views (B, 6, 64, 64), drawn from `generator` and never from the global stream."""
        distribution = self.get_distribution(views)
        return (distribution.mode() if deterministic else distribution.sample(generator)).clamp(-1, 1)

    def on_cpu(self) -> "PadPolicy":
        """A copy of the weights alone, without the optimiser."""
        copy = _blank_policy()
        copy.load_state_dict(self.state_dict())
        return copy


def _blank_policy() -> PadPolicy:
    with torch.random.fork_rng(devices=[]):
        return PadPolicy(VIEW_SPACE, action_space("flat"), lambda _: 0.0, ortho_init=False)


def save_policy(policy: nn.Module, path: Path, notes: Mapping[str, Any]) -> None:
    save_tensors(path, "policy", dict(policy.named_parameters()), notes)


def load_policy(source: str | Path) -> tuple[PadPolicy, dict[str, Any]]:
    """The policy in a run folder or a weights file, on the CPU, with the notes that were saved with it."""
    path = Path(source) / POLICY_FILE if Path(source).is_dir() else Path(source)
    policy = _blank_policy()
    return policy, load_tensors(path, "policy", dict(policy.named_parameters()))


class PolicyPlayer:
    """A policy as a Player: it takes one uint8 (H, W, 3) frame at a time, and returns an action (10,)."""

    def __init__(self, source: str | Path | PadPolicy, deterministic: bool = False) -> None:
        self.policy = source if isinstance(source, PadPolicy) else load_policy(source)[0]
        self.deterministic = deterministic
        self.generator = torch.Generator(self.policy.device)
        self.previous: Tensor | None = None

    def reset(self, rng: np.random.Generator) -> None:
        self.generator.manual_seed(int(rng.integers(2**63)))
        self.previous = None

    def __call__(self, observation: np.ndarray, info: Mapping[str, Any] | None = None) -> np.ndarray:
        frame = fit(torch.tensor(observation, device=self.generator.device)[None])
        views = stack(frame if self.previous is None else self.previous, frame)
        self.previous = frame
        return self.policy.act(views, self.generator, self.deterministic)[0].cpu().numpy()
