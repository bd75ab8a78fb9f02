import torch

from world_model.runtime import randomness


def test_normal_draws_are_standard_and_unrelated_between_neighbouring_keys():
    draws = randomness.normal(torch.arange(200), 2000)
    assert abs(draws.mean()) < 0.01 and abs(draws.std() - 1) < 0.01 and abs(draws.pow(4).mean() - 3) < 0.05
    assert (torch.corrcoef(draws) - torch.eye(200)).abs().max() < 0.11
    assert len(randomness.derive(randomness.derive(torch.arange(300), 0)[:, None], torch.arange(300)).unique()) == 90000


def test_a_rows_draws_depend_on_its_key_alone():
    keys = torch.tensor([5, -(2**63), 2**63 - 1])
    assert torch.equal(randomness.uniform(keys, 7)[1:], randomness.uniform(keys[1:], 7))
