"""Jobs that lose ranks and go on. The first argument names one. RANK is the rank at the start."""

import gc
import os
import signal
import sys
import time
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from place import DEVICE, RANK, same, values
from torch.distributed.distributed_c10d import SHRINK_ABORT
from torch.nn.parallel import DistributedDataParallel

import qreduce.torch


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def summed(group=None):
    """`tolist` waits for a GPU, and the barrier then reports a failure."""
    dist.all_reduce(own := values(300), group=group)
    own.tolist()
    dist.barrier(group)
    return own


def check_members(members, group=None):
    """Through qreduce, and through the group's Gloo."""
    assert (dist.get_rank(group), dist.get_world_size(group)) == (members.index(RANK), len(members))
    assert dist.get_backend(group) == "qreduce"
    comm = (group or dist.group.WORLD).communicator(DEVICE)
    before = comm.info.calls
    same(summed(group), sum(values(300, rank=rank) for rank in members))
    assert comm.info.calls > before
    dist.all_reduce(bits := torch.tensor([1 << RANK]), dist.ReduceOp.BOR, group)
    assert bits.item() == sum(1 << rank for rank in members)


def check_ddp(layer, members):
    layer.zero_grad()
    model = DistributedDataParallel(layer)
    model(values(8)).sum().backward()
    mean = sum(values(8, rank=rank) for rank in members) / len(members)
    torch.testing.assert_close(layer.weight.grad[0], mean)
    return model


def healthy():
    """Four ranks, of which none dies."""
    dist.init_process_group("qreduce", device_id=DEVICE if DEVICE.type == "cuda" else None)
    trio = dist.new_group([1, 2, 3])
    with pytest.raises(TypeError, match="pg_options"):
        dist.shrink_group([(RANK + 1) % 4], pg_options="fast")
    if RANK != 0:
        check_members([1, 2, 3], trio)
    if RANK in (1, 3):
        pair = dist.shrink_group([1], trio)
        assert dist.get_process_group_ranks(pair) == [1, 3]
        check_members([1, 3], pair)
        dist.broadcast(own := values(5), src=3, group=pair)
        same(own, values(5, rank=3))
        with pytest.raises(RuntimeError, match="destroyed"):
            dist.shrink_group([1], trio)
    check_members([0, 1, 2, 3])

    # A call under way ends well, and the store's host then leaves.
    work = dist.all_reduce(own := values(1 << 19), async_op=True)
    if RANK != 0:
        assert dist.shrink_group([0]) is dist.group.WORLD
    else:
        work.wait()
    same(own, sum(values(1 << 19, rank=rank) for rank in range(4)))
    if RANK != 0:
        assert dist.get_process_group_ranks(dist.group.WORLD) == [0, 1, 2]
        assert dist.group.WORLD.communicator(DEVICE).info.timeout_ms == 30 * 60_000
        check_members([1, 2, 3])
        pair = dist.new_group([0, 2])
        if RANK != 2:
            check_members([1, 3], pair)
        dist.barrier()
    dist.destroy_process_group()


def deaths():
    """Five ranks, of which only 2 lives."""
    dist.init_process_group("qreduce")
    layer = torch.nn.Linear(8, 1).to(DEVICE)
    model = check_ddp(layer, [0, 1, 2, 3, 4])
    with pytest.raises(RuntimeError, match="rank 0 died"):
        dist.barrier()
        if RANK == 0:
            die()
        model(values(8)).sum().backward()
        dist.barrier()
    del model
    gc.collect()
    with pytest.raises(qreduce.PeerLostError):
        dist.group.WORLD.communicator("cpu").barrier()
    dist.shrink_group(
        [dist.group.WORLD.communicator("cpu").info.culprit], shrink_flags=SHRINK_ABORT
    )
    check_members([1, 2, 3, 4])
    check_ddp(layer, [1, 2, 3, 4])

    # Two die, and only one of the survivors names both.
    with pytest.raises(RuntimeError):
        dist.barrier()
        if RANK in (1, 3):
            die()
        summed()
    with pytest.raises(qreduce.torch.RanksGoneError, match=r"shrink_group\(\[0, 2\]\)") as raised:
        dist.shrink_group([0, 2] if RANK == 2 else [2], shrink_flags=SHRINK_ABORT)
    dist.shrink_group(raised.value.gone)
    check_members([2, 4])
    with pytest.raises(RuntimeError):
        dist.barrier()
        if RANK == 4:
            die()
        summed()
    dist.shrink_group([1])
    check_members([2])
    dist.destroy_process_group()


def stuck(folder):
    """Four ranks. 3 makes no more calls, and 0 dies when it has just become the store's host."""
    dist.init_process_group("qreduce")
    pair, done = dist.new_group([1, 2]), Path(folder) / "done"
    check_members([0, 1, 2, 3])
    if RANK == 3:
        while not done.exists():
            time.sleep(0.05)
        with pytest.raises(qreduce.ExcludedError):
            dist.shrink_group([0], shrink_flags=SHRINK_ABORT)
        return dist.destroy_process_group()
    dist.all_reduce(torch.ones(1, dtype=torch.int64), dist.ReduceOp.BOR, async_op=True)
    work = dist.all_reduce(torch.ones(8), async_op=True)
    if RANK == 2:
        with pytest.raises(qreduce.AbortedError):
            dist.barrier(pair)
    if RANK == 0:
        mock.patch("qreduce._rendezvous.meet", lambda *_: die()).start()
    with (
        mock.patch("qreduce.torch._shrinking._SETUP_TIMEOUT", timedelta(seconds=2)),
        pytest.raises(qreduce.torch.RanksGoneError) as raised,
    ):
        dist.shrink_group([3], shrink_flags=SHRINK_ABORT)
    assert raised.value.gone == [0, 3]
    with pytest.raises(qreduce.AbortedError):
        work.wait()
    dist.shrink_group([0, 3])
    check_members([1, 2])
    done.touch()
    dist.destroy_process_group()


globals()[sys.argv[1]](*sys.argv[2:])
