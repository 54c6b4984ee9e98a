"""Jobs whose surroundings the test arranges. The first argument names one."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from place import DEVICE, RANK, WORLD, same, total, values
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


def on_nccl():
    """Nothing here asks for qreduce."""
    from torch.distributed.fsdp import fully_shard
    from training_cases import losses, network

    dist.init_process_group("nccl", device_id=DEVICE)
    gloo, pair = dist.new_group(backend="gloo"), dist.new_group([0, 1])
    expected = losses(DistributedDataParallel(network(), process_group=gloo))
    assert losses(DistributedDataParallel(network())) == pytest.approx(expected, rel=1e-5)
    assert losses(fully_shard(network())) == pytest.approx(expected, rel=1e-5)
    own, graph = values(1000), torch.cuda.CUDAGraph()
    dist.all_reduce(own, group=pair, async_op=True).wait()
    same(own, total(1000))
    with torch.cuda.graph(graph):
        dist.all_reduce(own)
    graph.replay()
    same(own, 2 * total(1000))
    del graph
    dist.destroy_process_group()


def again():
    """The store outlives the first group, as torchrun's does. Then a call is left unanswered."""
    store = dist.TCPStore("127.0.0.1", int(os.environ["MASTER_PORT"]), WORLD, RANK == 0)
    for use in range(2):
        time.sleep(0.3 * RANK)
        dist.init_process_group("qreduce", store=store, rank=RANK, world_size=WORLD)
        own = values(8).cpu()
        dist.all_reduce(own)
        same(own, total(8).cpu())
        if use == 0:
            dist.destroy_process_group()
    if RANK == 1:
        dist.all_reduce(own, async_op=True)
        return
    with pytest.raises(qreduce.AbortedError, match="rank 1"):
        for _ in range(3000):
            time.sleep(0.01)
            dist.group.WORLD.communicator("cpu").check()


def no_daemon():
    # With one core and no turn at the GIL, what Gloo's threads have left to do meets the exit.
    os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[-RANK]})
    sys.setswitchinterval(1)
    with pytest.raises(qreduce.NoDaemonError, match="rank 1.*qreduce run"):
        dist.init_process_group("qreduce")


globals()[sys.argv[1]](*sys.argv[2:])
