"""The agent's network."""

from typing import Any, cast

import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor, nn

from agents.policy.distribution import FORBIDDEN, LEVELS, PadDistribution, allowed_levels
from agents.policy.gaussian import GaussianPad
from agents.policy.optimizer import PolicyOptimizer
from agents.view import REMEMBERED, VIEW_SIZE, VIEW_SPACE, unstack
from scope_env.spaces import action_space
from world_model.data.reading import Habitat
from world_model.pad import AIM, BUTTONS, CONTROLS, STICKS
from world_model.runtime.devices import compute_dtype, mixed_precision
from world_model.runtime.errors import InputError

# Fire starts at even odds. The other buttons start mostly off, since each of them interrupts or hinders firing.
RARE_PRESS = -3.0
# The sticks start near rest. From wild ones, PPO finds spinning on the spot before it finds aiming.
FULL_DEFLECTION = -3.0


class FrameEncoder(BaseFeaturesExtractor):
    """Views to float32 (B, 256). An enemy is a few pixels wide, so columns are merged later than rows."""

    # Neighbouring columns are read as channels. In channels-last memory that is free, and it fills the matrix units,
    # which six channels would leave mostly idle.
    COLUMNS = 4

    def __init__(self, observation_space: spaces.Box, remembers: bool = True) -> None:
        super().__init__(observation_space, features_dim=256)
        channels, (height, width) = observation_space.shape[0] * self.COLUMNS, VIEW_SIZE
        self.convolutions = nn.Sequential(
            nn.Conv2d(channels, 32, (4, 1), stride=(4, 1)),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, 32, 3, stride=(2, 1), padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, 32, 3, stride=2, padding=1),
            nn.ReLU(inplace=True),
        )
        cells = self.convolutions(torch.zeros(channels, height, width // self.COLUMNS)).numel()
        self.head = nn.Sequential(nn.Linear(cells, self.features_dim), nn.LayerNorm(self.features_dim))
        # Two frames of a plain wall do not show which way the player is turning, and without that it dithers.
        self.memory = nn.Linear(REMEMBERED * len(CONTROLS), self.features_dim) if remembers else None

    def forward(self, views: Tensor) -> Tensor:
        frames, actions = unstack(views)
        with mixed_precision(views.device):
            return self.features(frames.to(compute_dtype(views.device)), actions)

    def features(self, frames: Tensor, actions: Tensor) -> Tensor:
        """From the parts of a view, with the frames as floats that may be overwritten."""
        pixels = frames.sub_(64).mul_(1 / 64).unflatten(2, (-1, self.COLUMNS)).flatten(3).permute(0, 3, 1, 2)
        features = self.head(self.convolutions(pixels).permute(0, 2, 3, 1).flatten(1)).float()
        if self.memory is not None:
            with torch.autocast(frames.device.type, enabled=False):
                features = features + self.memory(actions)
        return features.relu()


class PadPolicy(ActorCriticPolicy):
    """An SB3 policy for the pad, from `AgentView`'s views. It works with stock PPO as well as with DevicePPO.

    Attributes:
        gaussian: the network of 0.1.0, with Gaussian sticks and no memory.
        temperature: of its actions when it plays. Training always samples at 1.
    """

    levels: Tensor
    allowed: Tensor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        gaussian: bool = False,
        **options: Any,
    ):
        self.gaussian, self.habitat, self.temperature = gaussian, Habitat(), 1.0
        defaults: dict[str, Any] = {
            "features_extractor_class": FrameEncoder,
            "features_extractor_kwargs": {"remembers": not gaussian},
            "optimizer_class": PolicyOptimizer,
            "net_arch": [],
        }
        super().__init__(observation_space, action_space, lr_schedule, **(defaults | options))

    def _build(self, lr_schedule: Schedule) -> None:
        if not self.share_features_extractor or self.use_sde or not isinstance(self.features_extractor, FrameEncoder):
            raise InputError("PadPolicy has one shared FrameEncoder, and does not support use_sde")
        self.action_dist = GaussianPad(len(CONTROLS))
        super()._build(lr_schedule)
        if self.gaussian:
            return
        del self.log_std
        self.action_net = nn.Linear(self.mlp_extractor.latent_dim_pi, len(CONTROLS) * len(LEVELS))
        self.init_weights(self.action_net, gain=0.01)
        first_logits = cast(Tensor, self.action_net.bias).data.view(len(CONTROLS), -1)
        first_logits[STICKS], first_logits[AIM : BUTTONS.stop, -1] = (
            FULL_DEFLECTION * torch.tensor(LEVELS).abs(),
            RARE_PRESS,
        )
        self.register_buffer("levels", torch.tensor(LEVELS), persistent=False)
        self.register_buffer("allowed", allowed_levels({}))
        self.optimizer = self.optimizer_class(self.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs)  # type: ignore[call-arg]

    def settle(self, habitat: Habitat) -> None:
        """Keeps to the controls that this footage's log has."""
        self.habitat = habitat
        if not self.gaussian:
            self.allowed &= allowed_levels(habitat.reading.key_directions()).to(self.device)

    def weights(self) -> dict[str, Tensor]:
        """Each tensor once. SB3's `state_dict` has the encoder under three names."""
        return dict(self.named_parameters()) | ({} if self.gaussian else {"allowed": self.allowed})

    # These three hand the encoder the bytes themselves. SB3's versions first copy every frame to float32.
    def extract_features(self, obs: Any, features_extractor: Any = None) -> Tensor:
        return self.features_extractor(obs)

    def get_distribution(self, obs: Any) -> Any:
        return self._get_action_dist_from_latent(self.mlp_extractor.forward_actor(self.extract_features(obs)))

    def predict_values(self, obs: Any) -> Tensor:
        return self.value_net(self.mlp_extractor.forward_critic(self.extract_features(obs)))

    def judge(self, views: Tensor) -> tuple[Any, Tensor]:
        """The distribution of actions and the values, (B,), in one pass."""
        for_actor, for_critic = self.mlp_extractor(self.extract_features(views))
        return self._get_action_dist_from_latent(for_actor), self.value_net(for_critic).flatten()

    def _get_action_dist_from_latent(self, latent_pi: Tensor) -> PadDistribution | GaussianPad:
        # A new object each time: a shared one would keep the last minibatch's autograd graph alive.
        outputs = self.action_net(latent_pi)
        if self.gaussian:
            return GaussianPad(len(CONTROLS)).proba_distribution(outputs, self.log_std)
        return self.distribution_of(outputs)

    def distribution_of(self, logits: Tensor) -> PadDistribution:
        """From (B, controls * levels), with what the footage never did ruled out."""
        by_control = logits.unflatten(1, self.allowed.shape)
        return PadDistribution(self.levels).proba_distribution(by_control.masked_fill(~self.allowed, FORBIDDEN))

    def playing_distribution(self, features: Tensor) -> Any:
        distribution: Any = self._get_action_dist_from_latent(self.mlp_extractor.forward_actor(features))
        return (
            distribution
            if self.gaussian
            else distribution.proba_distribution(distribution.log_chances / self.temperature)
        )

    @torch.no_grad()
    def act(self, views: Tensor, generator: torch.Generator, deterministic: bool = False) -> Tensor:
        """Actions (B, 10), drawn from `generator` and never from the global stream."""
        distribution = self.playing_distribution(self.extract_features(views))
        return (distribution.mode() if deterministic else distribution.sample(generator)).clamp(-1, 1)

    def take_from(self, other: "PadPolicy") -> None:
        self.load_state_dict(other.state_dict())
        self.habitat, self.temperature = other.habitat, other.temperature

    def on_cpu(self) -> "PadPolicy":
        """A copy without the optimiser's state."""
        copy = blank_policy(self.gaussian)
        copy.take_from(self)
        return copy


def blank_policy(gaussian: bool = False, seed: int | None = None) -> PadPolicy:
    """With a `seed`, its weights are ready to be trained. Without, they are only there to be overwritten."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed or 0)
        return PadPolicy(VIEW_SPACE, action_space("flat"), lambda _: 0.0, gaussian, ortho_init=seed is not None)
