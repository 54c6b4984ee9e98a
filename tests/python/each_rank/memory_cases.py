"""Registered tensors, memory pools, and NCCL's limit on blocks."""

import ctypes
import gc

import pytest
import torch
import torch.distributed as dist
from default_group import world  # noqa: F401
from place import DEVICE, ON_GPU, RANK, same, total, values
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import qreduce
from qreduce.torch import keep_buckets_in, memory_pool

MIB = 1 << 20
needs_gpu = pytest.mark.skipif(not ON_GPU, reason="it needs a GPU")


def is_inline():
    return dist.group.WORLD.communicator(DEVICE).info.executor == "inline"


def test_a_registered_tensor_gives_the_same_sum():
    comm, own = dist.group.WORLD.communicator(DEVICE), values(MIB)
    assert comm.register(own) == (ON_GPU and is_inline())
    dist.all_reduce(own)
    same(own, total(MIB))
    comm.deregister(own)
    with pytest.raises(qreduce.InvalidArgumentError, match="registered"):
        comm.deregister(own)
    with pytest.raises(qreduce.InvalidArgumentError, match="contiguous"):
        comm.register(own[::2])


def test_a_pool_needs_a_gpu():
    with pytest.raises(qreduce.InvalidArgumentError, match="GPU"):
        memory_pool(MIB, dist.group.WORLD.communicator("cpu"))


def test_a_pools_pieces_do_not_overlap_and_come_back():
    """The allocator's functions, as PyTorch calls them."""
    buffer = dist.group.WORLD.communicator("cpu").allocate(4096)
    _lease, *addresses = qreduce._native.make_pool(buffer._memory, 4096)
    rest = ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p
    allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, *rest)(addresses[0])
    free = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *rest)(addresses[1])
    pieces = [allocate(size, 0, None) for size in (1000, 2048, 1024)]
    assert [piece - buffer._address for piece in pieces] == [0, 1024, 3072]
    assert allocate(1, 0, None) is None
    free(pieces[1], 2048, 0, None)
    assert allocate(2049, 0, None) is None
    assert [allocate(1024, 0, None) - pieces[1] for _ in range(2)] == [0, 1024]


def pooled_bytes(pool):
    return sum(segment["total_size"] for segment in pool.snapshot())


@needs_gpu
def test_ranks_may_use_different_parts_of_a_pool_in_a_graph_too():
    pool = memory_pool(128 * MIB)
    with torch.cuda.use_mem_pool(pool):
        _unused = torch.empty(RANK * 30 * MIB + 1, dtype=torch.uint8, device=DEVICE)
        own = torch.empty(MIB, device=DEVICE)
        with pytest.raises(torch.OutOfMemoryError):
            torch.empty(128 * MIB, device=DEVICE)
    dist.all_reduce(own.copy_(values(MIB)))
    same(own, total(MIB))
    if is_inline():
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=pool.id):
            doubled = 2 * own
            dist.all_reduce(doubled)
        own.copy_(values(MIB, seed=1))
        graph.replay()
        same(doubled, 2 * total(MIB, seed=1))
        del graph, doubled
    # A tensor outlives its pool.
    kept = own.clone()
    del pool
    memory_pool(2 * MIB)
    gc.collect()
    same(own, kept)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(64, 8192), nn.Tanh(), nn.Linear(8192, 64)).to(DEVICE)


def losses(model):
    optimizer, seen = torch.optim.SGD(model.parameters(), 0.05), []
    for step in range(5):
        batch = values(16, 64, seed=step)
        seen.append((model(batch) - batch).square().mean())
        seen[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
    return torch.stack(seen).tolist()


@needs_gpu
def test_ddps_buckets_lie_in_a_pool():
    pool, model = memory_pool(64 * MIB), DistributedDataParallel(network())
    keep_buckets_in(model, pool)
    assert losses(model) == losses(DistributedDataParallel(network()))
    gradient_bytes = sum(parameter.nbytes for parameter in model.parameters())
    assert sum(segment["allocated_size"] for segment in pool.snapshot()) >= gradient_bytes
    with pytest.raises(qreduce.InvalidArgumentError, match="rebuild"):
        keep_buckets_in(model, pool)


@needs_gpu
def test_fsdp2_allocates_from_the_groups_pool():
    pool, model = memory_pool(128 * MIB), fully_shard(network())
    model.set_allocate_memory_from_process_group_for_comm(True)
    assert losses(model) == losses(fully_shard(network()))
    assert pooled_bytes(pool) > 0


@needs_gpu
def test_the_least_of_the_ranks_max_ctas_limits_the_blocks(monkeypatch):
    for name in ("QREDUCE_MAX_BLOCKS", "NCCL_MAX_CTAS"):
        monkeypatch.delenv(name, raising=False)
    options = dist.ProcessGroupNCCL.Options()
    options.config.max_ctas = 9 + RANK
    assert dist.new_group(pg_options=options).communicator(DEVICE).info.blocks == 9
