"""A default process group for all the cases of a module that imports the fixture."""

from datetime import timedelta

import pytest
import torch.distributed as dist
from place import DEVICE


@pytest.fixture(scope="module", autouse=True)
def world():
    dist.init_process_group("qreduce", timeout=timedelta(seconds=120))
    yield
    dist.group.WORLD.communicator(DEVICE).synchronize()
    dist.destroy_process_group()
