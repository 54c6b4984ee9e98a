"""Times the torch.distributed backend, in turns with NCCL on GPUs or with Gloo on the CPU.

Start it like this: qreduce run -- torchrun --nproc-per-node 2 tests/bench/torch_backend.py
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.distributed as dist
from decoder import Decoder
from summary import markdown

import qreduce.torch  # noqa: F401

Step = Callable[[], object]


def times_us(
    steps: Sequence[Step], calls: int, device: torch.device, prepare: Step = lambda: None
) -> list[float]:
    """For each, the slowest rank's time, as the median of five runs."""
    times = torch.zeros(5, len(steps), dtype=torch.float64)
    for run in times:
        for number, step in enumerate(steps):
            prepare()
            step()
            dist.barrier()
            start = time.perf_counter()
            for _ in range(calls):
                step()
            if device.type == "cuda":
                torch.cuda.synchronize()
            run[number] = (time.perf_counter() - start) * 1e6 / calls
    dist.all_reduce(times, dist.ReduceOp.MAX)
    return [float(time_us) for time_us in times.median(0).values]


def time_all_reduce(
    groups: Sequence[dist.ProcessGroup], device: torch.device
) -> list[Sequence[object]]:
    on_gpu = device.type == "cuda"
    lines: list[Sequence[object]] = []
    ratios = []
    for size in (16 << 10 << 2 * power for power in range(7)):
        own = torch.randn(size // (2 if on_gpu else 4), device=device)
        results = [own.to(torch.bfloat16 if on_gpu else own.dtype, copy=True) for _ in groups]
        steps = [
            partial(dist.all_reduce, result, group=group)
            for result, group in zip(results, groups, strict=True)
        ]
        for step in steps:
            step()
        torch.testing.assert_close(*results, rtol=0.02, atol=0.02 * dist.get_world_size())
        # Each call multiplies the values by the number of ranks, so a run starts with small ones.
        refill = partial(torch._foreach_copy_, results, [own * 1e-30] * len(results))
        ours, theirs = times_us(steps, 50 if on_gpu else 10, device, refill)
        ratios.append(theirs / ours)
        lines.append(
            [f"{size >> 10} KiB, µs", f"{ours:.1f}", f"{theirs:.1f}", f"{ratios[-1]:.2f}×"]
        )
    return [*lines, ["Geometric mean", "", "", f"{statistics.geometric_mean(ratios):.2f}×"]]


def time_ring(groups: Sequence[dist.ProcessGroup], device: torch.device) -> list[Sequence[object]]:
    rank, world = dist.get_rank(), dist.get_world_size()

    def pass_round(own: torch.Tensor, out: torch.Tensor, group: dist.ProcessGroup) -> None:
        send = dist.P2POp(dist.isend, own, (rank + 1) % world, group)
        for work in dist.batch_isend_irecv(
            [send, dist.P2POp(dist.irecv, out, (rank - 1) % world, group)]
        ):
            work.wait()

    lines: list[Sequence[object]] = []
    ratios = []
    for size in (16 << 10 << 2 * power for power in range(7)):
        own = torch.randn(size // 4, device=device)
        results = [torch.zeros_like(own) for _ in groups]
        steps = [partial(pass_round, own, *pair) for pair in zip(results, groups, strict=True)]
        ours, theirs = times_us(steps, 50 if size < 4 << 20 else 5, device)
        torch.testing.assert_close(*results, rtol=0, atol=0)
        ratios.append(theirs / ours)
        lines.append(
            [f"Ring, {size >> 10} KiB, µs", f"{ours:.1f}", f"{theirs:.1f}", f"{ratios[-1]:.2f}×"]
        )
    return [*lines, ["Geometric mean", "", "", f"{statistics.geometric_mean(ratios):.2f}×"]]


def captured(step: Callable[[], torch.Tensor]) -> Step:
    expected, graph = step(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step()
    for _ in range(3):
        graph.replay()
    torch.testing.assert_close(result, expected)
    replay: Step = graph.replay
    return replay


def time_decoding(
    groups: Sequence[dist.ProcessGroup], device: torch.device, layers: int
) -> list[Sequence[object]]:
    model = Decoder(layers, dist.get_world_size(), device)
    steps: list[Callable[[], torch.Tensor]] = [partial(model.decode, group) for group in groups]
    fused = partial(model.decode_fused, groups[0].communicator(device))
    *ours, theirs = fused().float(), *(step().float() for step in steps)
    assert all((state - theirs).norm() < 0.05 * theirs.norm() for state in ours)
    ways: dict[str, Sequence[Step]] = {"eager": steps}
    if device.type == "cuda":
        ways["graphed"] = [captured(step) for step in steps]
        ways["graphed, with our fused norm"] = [captured(fused), ways["graphed"][1]]
    lines: list[Sequence[object]] = []
    for name, way in ways.items():
        rates = [1e6 / time_us for time_us in times_us(way, 10, device)]
        gain = f"{rates[0] / rates[1]:.2f}×"
        lines.append([f"Tokens a second, {name}", *(f"{rate:.1f}" for rate in rates), gain])
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=32, help="of the decoder; 0 leaves it out")
    args = parser.parse_args()
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    peer = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group("qreduce")
    groups = dist.group.WORLD, dist.new_group(backend=peer)
    torch.manual_seed(dist.get_rank())
    lines = [
        [f"{dist.get_world_size()} ranks", "qreduce", peer, "Gain"],
        *time_all_reduce(groups, device),
        *time_ring(groups, device),
    ]
    if args.layers:
        lines += time_decoding(groups, device, args.layers)
    dist.barrier()
    if dist.get_rank() == 0:
        print(markdown(lines), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
