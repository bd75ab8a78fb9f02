import numpy as np
import pytest
import torch

from world_model import load_world
from world_model.data import Clip, Store, StoreWriter
from world_model.model.codec import PixelCodec
from world_model.pad import LY, RX
from world_model.training import train as training
from world_model.training.batches.latent_cache import LatentCache
from world_model.training.batches.rare_colours import rare_colours
from world_model.training.parallel import Ranks
from world_model.training.settings import WorldSettings


def test_rare_colours_find_an_object_and_not_a_hud_or_a_flash():
    rng = np.random.default_rng(0)
    frames, objects = rng.integers(90, 102, (200, 64, 64, 3), np.uint8), np.zeros((200, 64, 64), bool)
    frames[:, 60:, :4] = (0, 200, 0)
    for index, (row, column) in enumerate(rng.integers(50, size=(200, 2))):
        objects[index, row : row + 3, column : column + 3] = index > 0
    frames[objects], frames[0, :60] = (250, 200, 40), (200, 40, 40)
    assert (rare_colours(torch.from_numpy(frames)).numpy() == objects).all()


@pytest.fixture
def store(tmp_path):
    rng = np.random.default_rng(0)
    actions = np.pad(rng.uniform(-1, 1, (12, 4)), ((0, 0), (0, 6)))
    with StoreWriter(tmp_path / "store") as writer:
        writer.add(Clip(rng.integers(256, size=(12, 16, 16, 3), dtype=np.uint8), actions, 10, "a", split="train"))
    return tmp_path / "store"


def test_a_mirror_image_turns_the_other_way(store, tmp_path):
    caches = [LatentCache(Store(store), PixelCodec(), 3, 4, tmp_path, mirrored) for mirrored in (False, True)]
    for cache in caches:
        cache.encode(Ranks(), lambda done: None)
        cache.open()
    plain, mirrored = (cache.records for cache in caches)
    np.testing.assert_array_equal(mirrored["latent"], plain["latent"][..., ::-1])
    np.testing.assert_array_equal(mirrored["actions"][..., [RX, LY]], plain["actions"][..., [RX, LY]] * [-1, 1])


def test_a_codec_that_began_without_objects_resumes(store, tmp_path):
    brief = {"preset": "tiny", "steps": 1, "codec_steps": 2, "batch_size": 2, "previews": 0, "device": "cpu"}
    settings, optimise, stages = (
        WorldSettings((store,), tmp_path / "run", **brief),
        training.optimise,
        training.codec_stages,
    )

    def without_objects(codec, *rest):
        codec.object_head = None
        return stages(codec, *rest)

    def stopped_after(*arguments):
        optimise(*arguments)
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training, "codec_stages", without_objects)
        patch.setattr(training, "optimise", stopped_after)
        training.train(settings)
    assert load_world(training.train(settings)).codec.object_channels == 0
