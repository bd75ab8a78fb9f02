"""Is a dream of the bundled game as harsh as the game, and does it stay where it is? python -m benchmarks.honesty"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from scope_env import EPISODE_STEPS, TASKS
from world_model.runtime.cli import run
from world_model.runtime.errors import require_positive
from world_model.runtime.files import write_json

if TYPE_CHECKING:
    from torch import Tensor

    from agents.scoring.game import Played
    from agents.view import AgentView

STILL_STEPS = 50
WALLS = slice(4, 28)  # rows of the frame above the enemies' heads


@dataclass(frozen=True)
class HonestySettings:
    """Plays blind input and an agent in a dream and in the game, stands still, and dreams for long."""

    agent: Path
    """A run of train_ppo.py --task all."""
    world: str | None = None
    episodes: int = 128
    """Of each task and player in the game."""
    dreams: int = 512
    """The same in the dream."""
    long_dream: int = 2000
    device: str = "auto"
    results: Path = Path(__file__).parent / "results" / "honesty.json"

    def __post_init__(self) -> None:
        require_positive(self, "episodes", "dreams", "long_dream")


def measure(settings: HonestySettings) -> None:
    import gymnasium
    import torch

    from agents.games import bundled_game
    from agents.policy import PolicyPlayer
    from agents.recording.exploring import StickyPlayer
    from agents.scoring.game import episode_seeds, play_in_game
    from agents.view import AgentView

    agent, seeds = PolicyPlayer(settings.agent), episode_seeds(0, settings.episodes)
    options: dict[str, Any] = {"world": settings.world, "device": settings.device, "task": TASKS, "tensors": True}
    options |= {"autoreset_mode": "Disabled", "max_episode_steps": None, "expected_reward": True}
    envs = gymnasium.make_vec("ScopeFPS-v0", len(TASKS) * settings.dreams, **options)
    view = AgentView(envs, envs.unwrapped.device)  # type: ignore[attr-defined]
    policy, generator = agent.policy.on_cpu().to(view.device), torch.Generator(view.device).manual_seed(0)
    inputs = torch.from_numpy(_blind_input(view.num_envs)).to(view.device)

    dreamed = {
        "blind": _dream(view, lambda step, _: inputs[step % len(inputs)], max(settings.long_dream, EPISODE_STEPS)),
        "agent": _dream(view, lambda _, views: policy.act(views, generator), EPISODE_STEPS),
        "still": _dream(view, lambda *_: 0 * inputs[0], STILL_STEPS),
    }
    played = {
        task: {
            name: play_in_game(player, bundled_game(), task, seeds)
            for name, player in (("blind", StickyPlayer()), ("agent", agent))
        }
        for task in TASKS
    }
    sceneries = [np.stack([frame for one in played[task].values() for frame in one.frames]) for task in TASKS]
    results = {}
    for row, task in enumerate(TASKS):
        own = {name: [part[row :: len(TASKS)] for part in parts] for name, parts in dreamed.items()}
        results[task] = {name: _rates(episodes, *own[name][:3]) for name, episodes in played[task].items()} | {
            "walls_after_standing": [_likeness(*own["still"][3:]), _likeness(*_stand(task, seeds))],
            "same_scenery": float((_nearest(own["blind"][4], sceneries) == row).mean()),
        }
    write_json(settings.results, results)
    print(table(results))


def table(results: dict[str, Any]) -> str:
    def ratios(player: str, what: str) -> list[str]:
        pairs = (results[task][player][what] for task in results)
        return [f"{dream:.4f} / {game:.4f}" + (f" = {dream / game:.2f}" if game else "") for dream, game in pairs]

    rows = [["Dream / game", *results], ["---", *["--:"] * len(results)]]
    for player, title in (("blind", "blind input"), ("agent", "the agent")):
        rows += [[f"{what.capitalize()} a step, {title}", *ratios(player, what)] for what in ("reward", "deaths")]
    walls = ("{:.2f} / {:.2f}".format(*each["walls_after_standing"]) for each in results.values())
    rows.append(["Walls after standing still", *walls])
    rows.append(["Long dreams in their own scenery", *(f"{each['same_scenery']:.0%}" for each in results.values())])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _blind_input(rows: int) -> np.ndarray:
    """(steps, rows, 10). A few hundred hands are enough, and the rows share them."""
    from agents.recording.exploring import StickyPlayer

    hands, player = [], StickyPlayer()
    for seed in range(min(rows, 256)):
        player.reset(np.random.default_rng(seed))
        hands.append([player(np.empty(0), {}) for _ in range(EPISODE_STEPS)])
    return np.stack(hands, 1)[:, np.arange(rows) % len(hands)]


def _dream(view: "AgentView", act: Callable[[int, "Tensor"], "Tensor"], steps: int) -> list[np.ndarray]:
    """Each row's first episode as its reward, deaths and length; then its first and last frame, deaths ignored."""
    import torch

    views, _ = view.reset(seed=0)
    first, totals = view.frames.clone(), torch.zeros(3, view.num_envs, device=view.device)
    for step in range(steps):
        views, rewards, died, _, _ = view.step(act(step, views))
        totals += (
            torch.stack([rewards, died.float(), torch.ones_like(rewards)]) * (1 - totals[1]) * (step < EPISODE_STEPS)
        )
    return [part.cpu().numpy() for part in (*totals, first, view.frames)]


def _stand(task: str, seeds: list[int]) -> np.ndarray:
    """The game's first frames, and those after standing still. Enemies cover its walls too."""
    from agents.games import bundled_game
    from agents.players import released_pad

    pairs = []
    with bundled_game().make(task, False) as env:
        for seed in seeds:
            first = env.reset(seed=seed)[0].copy()
            for _ in range(STILL_STEPS):
                last, _, died, _, _ = env.step(released_pad())
                if died:
                    break
            pairs.append((first, last.copy()))
    return np.stack(pairs, 1)


def _rates(game: "Played", rewards: np.ndarray, deaths: np.ndarray, lengths: np.ndarray) -> dict[str, list[float]]:
    return {
        "reward": [float(rewards.sum() / lengths.sum()), game.reward_per_step],
        "deaths": [
            float(deaths.sum() / lengths.sum()),
            sum(n < EPISODE_STEPS for n in game.lengths) / sum(game.lengths),
        ],
    }


def _likeness(first: np.ndarray, last: np.ndarray) -> float:
    """The median correlation of what varies along each row of the walls. Walls that slid sideways score near 0."""
    before, after = ((grey := frames[:, WALLS].mean(-1)) - grey.mean(-1, keepdims=True) for frames in (first, last))
    return float(
        np.median((before * after).sum((1, 2)) / np.sqrt((before**2).sum((1, 2)) * (after**2).sum((1, 2)) + 1e-9))
    )


def _nearest(frames: np.ndarray, sceneries: list[np.ndarray]) -> np.ndarray:
    """For each frame, the scenery that holds the real frame with the most similar colours at each height."""

    def bands(pictures: np.ndarray) -> np.ndarray:
        return pictures.reshape(len(pictures), 8, -1, 3).mean(2).reshape(len(pictures), -1)

    return np.argmin([np.abs(bands(frames)[:, None] - bands(real)).sum(-1).min(1) for real in sceneries], 0)


if __name__ == "__main__":
    run(measure, HonestySettings)
