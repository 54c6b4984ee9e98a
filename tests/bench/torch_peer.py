"""Times PyTorch's symmetric-memory all-reduce the way `qreduce-bench --graph` times its own.

Start it with mpirun. Rank 0 writes rows with qreduce-bench's columns.
"""

import argparse
import csv
import os
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symmetric

REPEATS = 5


def time_us(call: Callable[[], object], calls: int) -> float:
    call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            call()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    times = []
    for _ in range(REPEATS):
        dist.barrier()
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        slowest = torch.tensor(start.elapsed_time(end) * 1000 / calls)
        dist.all_reduce(slowest, dist.ReduceOp.MAX)
        times.append(float(slowest))
    return statistics.median(times)


def values_of(rank: int, count: int) -> torch.Tensor:
    generator = torch.Generator("cuda").manual_seed(rank)
    return torch.randn(count, generator=generator, device="cuda").bfloat16()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--csv", type=Path, required=True)
    parser.add_argument("--calls", type=int, required=True)
    parser.add_argument("--sizes", type=int, nargs="+", required=True, help="in bytes")
    args = parser.parse_args()

    rank, world = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
    torch.cuda.set_device(rank % torch.cuda.device_count())
    store = dist.FileStore(f"{args.csv}.store", world)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=world)
    group = dist.distributed_c10d._get_default_group().group_name
    memory = symmetric.empty(max(args.sizes) // 2, dtype=torch.bfloat16, device="cuda")
    symmetric.rendezvous(memory, group)

    rows = []
    for size in args.sizes:
        own = memory[: size // 2]
        truth = torch.stack([values_of(peer, len(own)).float() for peer in range(world)]).sum(0)
        for name in ("one_shot_all_reduce", "two_shot_all_reduce_"):
            call = partial(getattr(torch.ops.symm_mem, name), own, "sum", group)
            own.copy_(values_of(rank, len(own)))
            wrong = ~torch.isclose(call().float(), truth, rtol=0.02, atol=0.02 * world)
            rows.append(
                {"world": world, "library": "torch", "memory": "group", "bytes": size}
                | {"codec": "none", "wrong": int(wrong.sum()), "time_us": time_us(call, args.calls)}
            )
    if rank == 0:
        with args.csv.open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0].keys())
            writer.writeheader()
            writer.writerows(rows)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
