import os
import sys
from pathlib import Path

import pytest
import torch

import kgenb

# Triton reads this when it is imported.
os.environ["TRITON_INTERPRET"] = str(int(not torch.cuda.is_available()))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(scope="session")
def nations():
    return kgenb.load("nations")


@pytest.fixture(scope="session")
def kgenb_command():
    return [str(Path(sys.executable).with_name("kgenb"))]
