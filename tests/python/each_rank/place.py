"""Which rank this is, and inputs that every rank can make for any other."""

import os
import sys

import torch

RANK, WORLD = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
ON_GPU = os.environ["TEST_DEVICE"] == "cuda"
DEVICE = torch.device("cuda", RANK % torch.cuda.device_count()) if ON_GPU else torch.device("cpu")
if ON_GPU:
    torch.cuda.set_device(DEVICE)


def starve_other_threads():
    """With one core and no turn at the GIL, what Gloo's threads have left to do meets the exit."""
    os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[-RANK]})
    sys.setswitchinterval(1)


def values(*shape, rank=RANK, dtype=torch.float32, seed=0):
    generator = torch.Generator().manual_seed(100 * seed + rank)
    return (4 * torch.randn(shape, generator=generator)).to(DEVICE, dtype)


def of_all(*shape, **options):
    return [values(*shape, rank=rank, **options) for rank in range(WORLD)]


def total(*shape, dtype=torch.float32, **options):
    """In float32 and in rank order, rounded once."""
    return sum(part.float() for part in of_all(*shape, dtype=dtype, **options)).to(dtype)


def same(a, b):
    torch.testing.assert_close(a, b, rtol=0, atol=0)
