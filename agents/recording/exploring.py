"""Players for recording. A world learns only what its footage shows, so these also miss, dawdle, and die."""

from dataclasses import dataclass

import numpy as np

from agents.players import Info, Player, RandomPlayer, ScriptedPlayer, released_pad
from world_model.pad import AIM, BUTTONS, CONTROLS, FIRE, JUMP, LX, LY, MELEE, RELOAD, RX, RY, STICKS, SWITCH

BLIND_SHARE = 0.35
BLIND_STEPS = (4, 24)
# For each control: the mean steps that it keeps a value, and the chance that its next value is not rest.
HABITS = {
    LX: (8, 0.55),
    LY: (10, 0.7),
    RX: (5, 0.75),
    RY: (5, 0.35),
    FIRE: (5, 0.45),
    AIM: (8, 0.1),
    JUMP: (3, 0.06),
    MELEE: (4, 0.07),
    RELOAD: (2, 0.08),
    SWITCH: (1.5, 0.025),
}
CHANGE_CHANCE, ACTIVE_CHANCE = np.array([(1 / hold, active) for _, (hold, active) in sorted(HABITS.items())]).T


class StickyPlayer:
    """Random input that a hand could give: each control keeps its value for a while.

    With chance `monotony` a step, it starts to idle, spin or push in one direction for a long time.
    """

    def __init__(self, monotony: float = 0.0) -> None:
        self.monotony = monotony

    def reset(self, rng: np.random.Generator) -> None:
        self.rng, self.frozen = rng, 0
        self.activity = np.minimum(ACTIVE_CHANCE * rng.uniform(0.4, 1.6, len(CONTROLS)), 0.95)
        self.action = self._draw()

    def __call__(self, observation: np.ndarray, info: Info) -> np.ndarray:
        if self.frozen:
            self.frozen -= 1
        elif self.rng.random() < self.monotony:
            self.frozen, self.action = int(self.rng.integers(20, 160)), self._monotonous()
        else:
            self.action = np.where(self.rng.random(len(CONTROLS)) < CHANGE_CHANCE, self._draw(), self.action)
        return self.action.copy()

    def _draw(self) -> np.ndarray:
        chance, size, style = self.rng.random((3, len(CONTROLS)), np.float32)
        # A third each of full, uniform and small deflections.
        deflection = np.where(style < 1 / 3, np.sign(size - 0.5), (2 * size - 1) * np.where(style < 2 / 3, 1, 0.25))
        deflection[BUTTONS] = 1
        return np.where(chance < self.activity, deflection, 0).astype(np.float32)

    def _monotonous(self) -> np.ndarray:
        action = released_pad()
        held = ([], [RX], [RX], [LY], [LX], [LX, LY], [LY, RX])[self.rng.integers(7)] if self.rng.random() < 0.8 else []
        action[held] = self.rng.choice((-1, -1, -0.4, 0.4, 1, 1), len(held))
        action[FIRE], action[AIM], action[JUMP] = self.rng.random(3) < np.array([0.2, 0.1, 0.1]) * bool(held)
        return action


@dataclass
class NoisyPlayer:
    """`player` with a trembling hand, and with sticky random input on some controls some of the time."""

    player: Player
    noise: float  # from 0 to 1

    def reset(self, rng: np.random.Generator) -> None:
        self.rng, self.sticky, self.taken = rng, StickyPlayer(), np.zeros(len(CONTROLS), bool)
        self.player.reset(rng)
        self.sticky.reset(rng)

    def __call__(self, observation: np.ndarray, info: Info) -> np.ndarray:
        if self.rng.random() < 0.15:
            self.taken = self.rng.random(len(CONTROLS)) < 0.6 * self.noise
            self.taken[[RX, FIRE]] &= self.rng.random(2) < 0.4  # it should still hit things
        action = np.where(self.taken, self.sticky(observation, info), self.player(observation, info))
        action[STICKS] += self.rng.normal(0, 0.4 * self.noise, 4)
        return action.clip(-1, 1)


@dataclass
class BlinkingPlayer:
    """`player`, but blind for stretches that begin and end whatever the screen shows.

    A good player fires only when it will hit, so in its footage firing foretells a kill, and a world trained on that
    pays for firing at nothing. A stretch replays the player's own earlier input, or is sticky random. After
    `gives_up` steps it stays blind, which supplies deaths in states that only good play reaches.
    """

    player: Player
    gives_up: float = np.inf
    blind: bool = False  # about the latest action

    def reset(self, rng: np.random.Generator) -> None:
        self.rng, self.sticky, self.steps = rng, StickyPlayer(), 0
        self.sighted: list[np.ndarray] = []
        self.stretch: list[np.ndarray] = []
        self.player.reset(rng)
        self.sticky.reset(rng)

    def __call__(self, observation: np.ndarray, info: Info) -> np.ndarray:
        self.steps += 1
        start_chance = BLIND_SHARE / (BLIND_SHARE + (1 - BLIND_SHARE) * sum(BLIND_STEPS) / 2)
        if not self.stretch and (self.steps > self.gives_up or self.rng.random() < start_chance):
            self.stretch = self._blind_input(observation, info)
        self.blind = bool(self.stretch)
        if len(self.stretch) > 1:
            return self.stretch.pop(0)
        action = self.player(observation, info)  # also on the last blind step, since a policy stacks two frames
        if self.stretch:
            return self.stretch.pop()
        self.sighted.append(action)
        return action

    def _blind_input(self, observation: np.ndarray, info: Info) -> list[np.ndarray]:
        length = int(self.rng.integers(*BLIND_STEPS, endpoint=True))
        if len(self.sighted) < length or self.rng.random() < 0.3:
            return [self.sticky(observation, info) for _ in range(length)]
        start = self.rng.integers(len(self.sighted) - length, endpoint=True)
        return self.sighted[start : start + length]


def choose_player(
    rng: np.random.Generator, in_level: bool, policy: Player | None, has_script: bool = True
) -> tuple[str, Player]:
    """A player for one episode, and its name. Those that look at the screen are `BlinkingPlayer`s."""
    # Shares of episodes. Random players die early, so they play a smaller share of the frames.
    if in_level:
        shares = {"uniform": 0.05, "sticky": 0.35, "noisy script": 0.6}
    elif policy is None:
        shares = {"uniform": 0.08, "sticky": 0.47, "script": 0.12, "noisy script": 0.33}
    else:
        shares = {"uniform": 0.03, "sticky": 0.22, "noisy script": 0.1, "policy": 0.45, "noisy policy": 0.2}
    shares = {name: share for name, share in shares.items() if has_script or "script" not in name}
    name = str(rng.choice(list(shares), p=np.array([*shares.values()]) / sum(shares.values())))
    if name == "uniform":
        return name, RandomPlayer()
    if name == "sticky":
        return name, StickyPlayer(monotony=rng.choice((0.002, 0.02)))
    player = policy if policy is not None and name.endswith("policy") else _varied_script(rng, in_level)
    if name.startswith("noisy"):
        player = NoisyPlayer(player, rng.uniform(0.1, 1))
    gives_up = rng.uniform(30, 450) if name.endswith("script") and rng.random() < 0.3 else np.inf
    return name, BlinkingPlayer(player, gives_up)


def middling_player(rng: np.random.Generator, in_level: bool) -> Player:
    """A script with an unsteady hand that always looks at the screen. It scores about half of the full script."""
    return NoisyPlayer(_varied_script(rng, in_level), rng.uniform(0.4, 1))


def _varied_script(rng: np.random.Generator, in_level: bool) -> ScriptedPlayer:
    return ScriptedPlayer(
        scatter=rng.random() < 0.6,
        dodge=rng.choice((0, 0, rng.uniform(-1, 1))),
        distance=rng.choice((0, rng.uniform(80, 300))),
        roam=in_level or rng.random() < 0.25,
        gain=rng.uniform(0.5, 1.1),
    )
