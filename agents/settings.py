"""What `train_ppo.py` and `evaluate.py` can be told. Free of torch, so that `--help` is quick."""

import math
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import tyro

from world_model.runtime.cli import Explicit
from world_model.runtime.errors import InputError, flag, require_positive, require_within
from world_model.runtime.folders import as_path

# PPO's recipes. Each run saves the whole of its own.
FROM_NOTHING: dict[str, Any] = {"learning_rate": 1e-3, "gamma": 0.97, "gae_lambda": 0.9, "epochs": 2, "entropy": 0.0}
FROM_NOTHING |= {"pull": 0.0, "walking_pull": 0.0, "temperature": 1.0}
FROM_A_CLONE = FROM_NOTHING | {"learning_rate": 1.2e-3, "pull": 0.015, "temperature": 0.5}
# A short dream shows what aiming and firing earn, but not where walking leads. Left as free as those, the move stick
# settles on a habit by chance, and in the game some habits end among the enemies.
FROM_A_CLONE |= {"walking_pull": 0.18}
IN_THE_GAME: dict[str, Any] = FROM_NOTHING | {"gamma": 0.98, "epochs": 3, "entropy": 0.003}
# How the steps are gathered.
DREAM_ROLLOUTS: dict[str, Any] = {"envs": 64, "rollout_steps": 16, "dream_length": 16, "mirror": False}
GAME_ROLLOUTS = DREAM_ROLLOUTS | {"envs": 30, "rollout_steps": 64, "dream_length": 0}
# For the bundled game on a CPU, where dreaming a step costs several times as much as learning from it.
SPARING_FROM_A_CLONE = FROM_A_CLONE | DREAM_ROLLOUTS | {"mirror": True, "gae_lambda": 0.75}
WON_BY_WALKING = {task: {"walking_pull": 0.06} for task in ("health_gathering", "all")}
# From nothing there is far to go, so updates come four times as often.
SPARING_FROM_NOTHING = FROM_NOTHING | DREAM_ROLLOUTS | {"envs": 32, "rollout_steps": 8, "dream_length": 32}
SPARING_FROM_NOTHING |= {"learning_rate": 1.5e-3}
# Steps and minutes on a CPU. The minutes are for slow cores, on which scoring takes nearly as long again.
ONE_TASK, SEVERAL_TASKS = (150_000, 2.8), (450_000, 9.9)


def portable_names(settings: Any) -> dict[str, Any]:
    """The fields by name, with a `Path` wherever text names something on disk, so that it is saved as relative."""
    values = {field.name: getattr(settings, field.name) for field in fields(settings)}
    for name in values.keys() & {"reward", "game"}:
        if ".py:" in (values[name] or ""):
            values[name] = Path(values[name])
    return values | {name: as_path(values[name]) for name in values.keys() & {"world"}}


@dataclass(frozen=True)
class DreamSettings:
    """Which dream to play in. A policy file remembers these."""

    task: str | None = None
    """A task or scene of the world, or "all" for one policy that plays them all. Default: the world's first."""
    world: str | None = None
    """A world folder or Hub id. Default: the bundled world."""
    reward: str | None = None
    """Replaces the world's own reward: "goal", "explore", or your function as module:function or file.py:function."""
    goal: Path | None = None
    """A picture that the agent is paid to reach. Implies --reward goal."""
    image: Path | None = None
    """A picture that every dream starts from."""
    prompt: str | None = None
    """The scene's description, for worlds that take text."""
    guidance: float = 1.0
    """Action-CFG scale; 1 is off."""

    def __post_init__(self) -> None:
        for field in fields(self):  # settings read back from JSON hold their paths as text
            if field.type == Path | None and getattr(self, field.name) is not None:
                object.__setattr__(self, field.name, Path(getattr(self, field.name)))

    def dream_notes(self) -> dict[str, Any]:
        return {name: value for name, value in portable_names(self).items() if name in DreamSettings.__annotations__}


@dataclass(frozen=True)
class TrainSettings(DreamSettings, Explicit):
    """Improves on a clone of the footage with PPO inside a world model, then scores both in the real game."""

    MAY_BE_CODE: ClassVar[tuple[str, ...]] = ("reward", "game")

    steps: int | None = None
    """Env steps to train for. Default: 10,000,000 on a GPU; on a CPU 150,000 within 2.8 minutes, more for all."""
    minutes: float | None = None
    """Ends training after this long, if the steps are not done by then."""
    seed: int = 0
    out: Path | None = None
    """The run's folder. Default: a new one under runs/."""
    resume: bool = False
    """Continues the run in --out from its last checkpoint, with the settings that it began with."""
    init: Path | None = None
    """A run folder or policy file whose weights training starts from, in place of the clone's."""
    device: str = "auto"
    real: bool = False
    """Trains with plain PPO in the real game and not in the dream, as a baseline."""
    dream_length: int | None = None
    """Steps that a training dream lasts from a mid-episode frame; 0 is whole episodes. Default: 16, with --image 0,
    and 32 for plain PPO in the bundled game on a CPU."""
    envs: int | None = None
    """Envs stepped together. Default: 2,048 on a GPU, 32 or 64 on a CPU, 30 in the real game."""
    rollout_steps: int | None = None
    """Steps of each env between updates. Default: 8 or 16, and 64 in the real game."""
    mirror: bool | None = None
    """Also learns from each rollout's mirror image. Default: on a CPU, from a clone of the bundled game."""
    batch_size: int | None = None
    """A minibatch; it divides a rollout. Default: an eighth of one on a GPU, and otherwise a quarter."""
    learning_rate: float | None = None
    """The first learning rate. It falls linearly to 0. Default: 0.0012 from a clone, else 0.001 or 0.0015."""
    gamma: float | None = None
    """The discount. Default: 0.97, or 0.98 in the real game."""
    death_cost: float = 4.0
    """What the agent pays for dying. It shapes training, and is no part of any score."""
    episodes: int = 32
    """Episodes a task behind each final score. 0 skips the scores, the baselines and the video."""
    evaluations: int = 2
    """Short evaluations along the way, for the learning curve. 0 skips them."""
    video: bool = True
    """Writes video.mp4 of the final agent."""
    snapshots: tuple[int, ...] = ()
    """Step counts at which to keep a copy of the policy, under snapshots/."""
    plain: bool = False
    """Plain PPO, without the clone. A world that has no clone always gets this."""
    footage: tuple[Path, ...] = ()
    """Stores to clone first, in place of the world's own clone."""
    game: str | None = None
    """Your game, to score in: a Gymnasium id, module:function or file.py:function. The bundled world has its own."""
    pull: float | None = None
    """How hard the agent is held near the clone: the weight of its KL divergence from it. Default: 0.015."""
    walking_pull: float | None = None
    """The same for the move stick, which --pull leaves out. Default: 0.18; on a CPU 0.06 with health_gathering."""
    gae_lambda: float | None = None
    """Default: 0.9, or 0.75 where --mirror is the default."""
    epochs: int | None = None
    """Passes over each rollout. Default: 2, or 3 in the real game."""
    entropy: float | None = None
    """The entropy bonus. Default: 0, or 0.003 in the real game."""
    temperature: float | None = None
    """Of the agent's actions when it plays; lower is steadier. Default: 0.5 from a clone, and otherwise 1."""
    clip_range: float = 0.2
    weight_decay: float = 0.05
    """Of the hidden matrices."""
    starts: Path | None = None
    """A store at whose moments training dreams begin, in place of the few that the world keeps."""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "footage", tuple(map(Path, self.footage)))
        require_positive(self, "steps", "minutes", "envs", "rollout_steps", "batch_size", "learning_rate", "epochs")
        require_positive(self, "clip_range", "temperature")
        require_within(self, 0, math.inf, "seed", "dream_length", "episodes", "evaluations", "death_cost")
        require_within(self, 0, math.inf, "pull", "walking_pull", "entropy", "weight_decay")
        require_within(self, 0, 1, "gamma", "gae_lambda")
        of_the_dream = ("world", "reward", "goal", "image", "prompt", "footage", "dream_length", "starts")
        if self.real and (any(getattr(self, name) for name in of_the_dream) or self.pulls or self.guidance != 1):
            raise InputError("--real trains in the game, where the options of the dream and of the clone do not apply")
        if self.starts and (self.image or self.dream_length == 0):
            raise InputError("--starts begins short dreams in a store, so --image and --dream-length 0 do not apply")
        if self.plain and (self.footage or self.pulls):
            raise InputError("--plain uses no clone, so --footage, --pull and --walking-pull do not apply")

    @property
    def pulls(self) -> bool:
        return bool(self.pull or self.walking_pull)

    def with_defaults(self, gpu: bool, has_clone: bool = False, is_bundled_game: bool = False) -> Self:
        """Fills in what depends on the device and on the world."""
        gpu, plain = gpu and not self.real, self.plain or self.real or not (has_clone or self.footage)
        if plain and self.pulls:
            raise InputError("--pull holds the agent near a clone, and this world has none: give --footage to make one")
        steps, minutes = (440_000, 7.5) if self.real else SEVERAL_TASKS if self.task == "all" else ONE_TASK
        if self.real:
            recipe = IN_THE_GAME | GAME_ROLLOUTS
        elif is_bundled_game and not (gpu or self.reward or self.goal):  # Another reward may favour one side.
            recipe = SPARING_FROM_NOTHING if plain else SPARING_FROM_A_CLONE | WON_BY_WALKING.get(self.task or "", {})
        else:
            recipe = (FROM_NOTHING if plain else FROM_A_CLONE) | DREAM_ROLLOUTS | ({"envs": 2048} if gpu else {})
        recipe = recipe | ({"dream_length": 0} if self.image else {})
        chosen: dict[str, Any] = {
            name: value if getattr(self, name) is None else getattr(self, name) for name, value in recipe.items()
        }
        rollout = chosen["envs"] * chosen["rollout_steps"]
        return replace(
            self,
            plain=plain,
            # Minutes that were asked for are meant to be used.
            steps=self.steps or (10**12 if self.minutes else 10_000_000 if gpu else steps),
            minutes=self.minutes or (None if gpu or self.steps else minutes),
            batch_size=self.batch_size or rollout // math.gcd(rollout, 8 if gpu else 4),
            **chosen,
        )


@dataclass(frozen=True)
class ScoreSettings:
    """Scores a trained policy in the dream and in the real game, beside its clone and random and blind play."""

    MAY_BE_CODE: ClassVar[tuple[str, ...]] = ("reward", "game")

    run: tyro.conf.Positional[Path]
    """A folder that train_ppo.py or learn.py wrote, or a policy file."""
    task: str | None = None
    """A task, or "all". Default: what the policy was trained on."""
    world: str | None = None
    """Default: the world that the policy was trained in."""
    reward: str | None = None
    """Default: the reward that the policy was trained with. A module:function has to be named again."""
    episodes: int = 32
    seed: int = 0
    device: str = "auto"
    out: Path | None = None
    """A new JSON file for the scores."""
    video: Path | None = None
    """A new MP4 file that shows the policy in the dream and in the game."""
    watch: bool = False
    """Shows the policy playing the dream in a window, and scores nothing."""
    real: bool = False
    """With --watch, it plays the real game."""
    game: str | None = None
    """Your game: a Gymnasium id, module:function or file.py:function. The bundled world has its own."""

    def __post_init__(self) -> None:
        require_positive(self, "episodes")
        require_within(self, 0, math.inf, "seed")
        if self.real and not self.watch:
            raise InputError("--real goes with --watch; the scores always include the real game")
        for name in ("out", "reward"):
            if self.watch and getattr(self, name):
                raise InputError(f"--watch scores nothing, so {flag(name)} does not apply")
