import pytest
import torch


def pytest_configure():
    # Test workers share the cores, and tiny tensors gain nothing from more threads.
    torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
