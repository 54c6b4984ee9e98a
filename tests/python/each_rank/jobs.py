"""Jobs whose surroundings the test arranges. The first argument names one."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from place import DEVICE, RANK, same, total, values
from torch.nn.parallel import DistributedDataParallel

import qreduce.torch


def killed(folder):
    dist.init_process_group("qreduce")
    model = DistributedDataParallel(torch.nn.Linear(8, 8).to(DEVICE))
    stamp = Path(folder) / "killed"
    with pytest.raises(RuntimeError, match="rank 2 died"):
        for step in range(10**6):
            loss = model(values(8)).sum()
            if RANK == 2 and step == 5:
                loss.item()
                stamp.write_text(str(time.monotonic()))
                os.kill(os.getpid(), signal.SIGKILL)
            loss.backward()
    assert time.monotonic() - float(stamp.read_text()) < 1


def two_nodes():
    dist.init_process_group("qreduce")
    own, pair = values(8), dist.new_group([0, 1])
    dist.all_reduce(own)
    torch.testing.assert_close(own, total(8))
    assert dist.group.WORLD.communicator(DEVICE) is None
    if RANK < 2:
        same(pair.communicator(DEVICE).all_reduce(values(8)), values(8, rank=0) + values(8, rank=1))
    dist.barrier()
    dist.destroy_process_group()


def no_daemon():
    with pytest.raises(qreduce.NoDaemonError, match="rank 1.*qreduce run"):
        dist.init_process_group("qreduce")


globals()[sys.argv[1]](*sys.argv[2:])
