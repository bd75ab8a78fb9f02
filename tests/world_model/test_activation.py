import torch
import torch.nn.functional as F

from world_model.model.activation import Gelu


def test_gelu_is_the_tanh_form_to_within_rounding():
    x = torch.linspace(-8, 8, 1001).bfloat16()
    expected = F.gelu(x.float(), approximate="tanh")
    torch.testing.assert_close(Gelu()(x.float()), expected, rtol=1e-6, atol=1e-6)
    torch.testing.assert_close(Gelu()(x).float(), expected, rtol=2**-8, atol=5e-4)
