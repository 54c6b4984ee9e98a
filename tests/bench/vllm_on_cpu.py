"""Times a small all-reduce by a communicator beside vLLM's own for the CPU. Use torchrun."""

import os
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module

import torch
import torch.distributed as dist
from summary import markdown

import qreduce

HIDDEN = 768


def time_us(call: Callable[[], object], calls: int) -> float:
    dist.barrier()
    call()
    start = time.perf_counter()
    for _ in range(calls):
        call()
    return (time.perf_counter() - start) / calls * 1e6


def join_vllms() -> Callable[[torch.Tensor], object]:
    import_module("vllm.platforms").current_platform.import_kernels()
    name = f"bench-{os.environ['MASTER_PORT']}"
    handle = torch.ops._C.init_shm_manager(name, dist.get_world_size(), dist.get_rank(), 1)
    dist.barrier()
    torch.ops._C.join_shm_manager(handle, name)
    dist.barrier()
    return partial(torch.ops._C.shm_allreduce, handle)


def main() -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    comm = qreduce.Communicator("bench")
    ways = comm.all_reduce, join_vllms()
    lines: list[Sequence[object]] = [["KiB", "qreduce, µs", "vLLM, µs", "Gain"]]
    gains = []
    for tokens in (1, 4, 16, 64, 256, 1024, 2048):
        values = torch.randn(tokens, HIDDEN, dtype=torch.bfloat16)
        results = [values.clone() for _ in ways]
        for way, result in zip(ways, results, strict=True):
            way(result)
        torch.testing.assert_close(*results)
        calls = min(100, 20_000 // tokens)
        rounds = [[time_us(partial(way, values.clone()), calls) for way in ways] for _ in range(15)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        gains.append(theirs / ours)
        lines.append([values.nbytes / 1024, f"{ours:.1f}", f"{theirs:.1f}", f"{gains[-1]:.2f}×"])
    if comm.rank == 0:
        print(markdown([*lines, ["Mean", "", "", f"{statistics.geometric_mean(gains):.2f}×"]]))


if __name__ == "__main__":
    main()
