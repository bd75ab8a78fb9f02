"""Registers the dreamed game, ScopeFPS-v0, and the real one, ScopeFPSReal-v0. Neither loads until it is made."""

import gymnasium

TASKS = ("defend_the_line", "defend_the_center", "health_gathering")
EPISODE_STEPS = 525

gymnasium.register(
    "ScopeFPS-v0",
    entry_point="scope_env.dream.single:DreamEnv",
    vector_entry_point="scope_env.dream.batch:DreamVectorEnv",
    max_episode_steps=EPISODE_STEPS,
)
gymnasium.register(
    "ScopeFPSReal-v0",
    entry_point="scope_env.real.env:RealEnv",
    vector_entry_point="scope_env.real.vector:make_vector",
    max_episode_steps=EPISODE_STEPS,
)
