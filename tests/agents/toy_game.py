"""A user's game, as `--game` takes it: turn the view until the lamp is in the middle, and click."""

import gymnasium
import numpy as np

from world_model.pad import FIRE, RX


class Lamp(gymnasium.Env):
    metadata = {"render_fps": 10}  # noqa: RUF012
    observation_space = gymnasium.spaces.Box(0, 255, (72, 128, 3), np.uint8)
    action_space = gymnasium.spaces.Box(-1, 1, (10,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.place = 0, self.np_random.choice((-48, 48))
        return self.frame(), {}

    def frame(self):
        frame = np.full((72, 128, 3), 30, np.uint8)
        frame[20:50, round(56 + self.place) : round(72 + self.place)] = (255, 200, 0)
        return frame

    def step(self, action):
        hit = action[FIRE] > 0 and abs(self.place) < 10
        self.place = self.np_random.choice((-48, 48)) if hit else np.clip(self.place - 16 * action[RX], -56, 56)
        self.age += 1
        return self.frame(), float(hit), False, self.age == 24, {}


def wrong():
    return gymnasium.make("CartPole-v1")
