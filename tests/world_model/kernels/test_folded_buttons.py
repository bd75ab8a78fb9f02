import pytest
import torch

from world_model.model import positions
from world_model.model.action_module import ActionModule, ActionWindows
from world_model.model.attention import Timeline


@pytest.mark.parametrize("window", [None, 2])
def test_folding_the_output_projection_changes_neither_result_nor_gradients(window, monkeypatch):
    torch.manual_seed(0)
    module = ActionModule(dim=48, heads=2, rows=4, null_action=False, eps=1e-6)
    for parameter in module.parameters():
        parameter.data.normal_(std=0.3)
    x = torch.randn(2, 5, 17, 48, requires_grad=True)
    actions = ActionWindows(None, torch.randint(2, (2, 5, 4, 6)).float())
    timeline = Timeline(positions.rotation(torch.arange(5), 24), window, None)
    leaves = [x, *(parameter for name, parameter in module.named_parameters() if name.startswith("key"))]

    def results():
        out = module(x, actions, timeline, None)
        return out, *torch.autograd.grad(out.square().mean(), leaves)

    assert module._folding_pays(*x.shape[1:])
    folded = results()
    monkeypatch.setattr(module, "_folding_pays", lambda *_: False)
    torch.testing.assert_close(folded, results(), rtol=1e-4, atol=1e-4)
