import numpy as np
import torch

from world_model.training.batches.rare_colours import rare_colours


def test_rare_colours_find_an_object_and_not_a_hud_or_a_flash():
    rng = np.random.default_rng(0)
    frames, objects = rng.integers(90, 102, (200, 64, 64, 3), np.uint8), np.zeros((200, 64, 64), bool)
    frames[:, 60:, :4] = (0, 200, 0)
    for index, (row, column) in enumerate(rng.integers(50, size=(200, 2))):
        objects[index, row : row + 3, column : column + 3] = index > 0
    frames[objects], frames[0, :60] = (250, 200, 40), (200, 40, 40)
    assert (rare_colours(torch.from_numpy(frames)).numpy() == objects).all()
