import pytest
import torch

from world_model.release import fp8
from world_model.release.random import random_transformer

pytest.importorskip("torchao")


@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_fp8_stays_close_to_bfloat16(name, monkeypatch):
    device = torch.device(name)
    if name == "cpu":  # PyTorch emulates FP8 products there, but torchao expects a GPU.
        monkeypatch.setattr("torchao.quantization.quant_api._check_hardware_support", lambda granularity: None)
    elif torch.cuda.get_device_capability() < fp8.FIRST_CAPABILITY:
        pytest.skip("this GPU has no FP8")
    torch.manual_seed(0)
    model = random_transformer(device, torch.bfloat16, dim=256, ffn_dim=256, num_heads=2, num_layers=1, text_dim=16)
    shapes = (1, 48, 2, 8, 8), (1, 2), (1, 16, 16), (1, 4, 4), (1, 4, 6)
    inputs = [torch.randn(shape, device=device) for shape in shapes]
    with torch.no_grad():
        exact = model(*inputs).float()
        fp8._convert_layers(model)
        error = (model(*inputs).float() - exact).norm() / exact.norm()
    assert 0.001 < error < 0.1
