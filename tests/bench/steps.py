"""Times whole training steps by the backend and by the NCCL drop-in, in turns with plain NCCL.

Start it like this: qreduce run --nccl -- torchrun --nproc-per-node 2 tests/bench/steps.py
Without a GPU, the backend runs beside Gloo.
"""

import argparse
import gc
import math
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from llama import llama, shard, split_layers
from summary import markdown
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

import qreduce.torch  # noqa: F401

JOBS = ("DDP", "FSDP2", "FSDP2+TP")
TENSOR_RANKS = 2
TIMEOUT = timedelta(seconds=40)

Step = Callable[[], Tensor]


@dataclass(frozen=True)
class Contender:
    name: str
    backend: str
    is_peer: bool = False
    blocks: int = 0

    def group(self, ranks: Sequence[Sequence[int]], device: torch.device) -> dist.ProcessGroup:
        """This rank's group, of those that `ranks` lists."""
        options = None
        if self.blocks:
            options = dist.ProcessGroupNCCL.Options()
            options.config.max_ctas = self.blocks
        # The drop-in leaves a communicator to NCCL if it finds no daemon.
        with tempfile.TemporaryDirectory() as empty:
            hidden = {"QREDUCE_RUNTIME_DIR": empty} if self.is_peer else {}
            with mock.patch.dict(os.environ, hidden):
                group: dist.ProcessGroup = dist.new_subgroups_by_enumeration(
                    ranks, TIMEOUT, self.backend, options
                )[0]
                dist.all_reduce(torch.ones(1, device=device), group=group)
        return group


def parallelized(
    model: nn.Sequential, job: str, who: Contender, device: torch.device
) -> tuple[nn.Module, list[dist.ProcessGroup]]:
    world = dist.get_world_size()
    grid = torch.arange(world).view(-1, TENSOR_RANKS if job == "FSDP2+TP" else 1)
    if who.backend == "nccl":
        # NCCL deadlocks unless the grids of all groups that run at once are resident together.
        grids = math.ceil(world / torch.cuda.device_count()) * sum(size > 1 for size in grid.shape)
        room = torch.cuda.get_device_properties(device).multi_processor_count // max(grids, 1)
        who = replace(who, blocks=min(who.blocks, room))
    data = who.group(grid.T.tolist(), device)
    if job == "DDP":
        return DistributedDataParallel(model, process_group=data), [data]
    # PyTorch caches by mesh, and tells meshes apart by these names but not by their groups.
    names = (f"{who.name} {job} data", f"{who.name} {job} tensor")
    if job == "FSDP2":
        shard(model, DeviceMesh.from_group(data, device.type, mesh_dim_names=names[:1]))
        return model, [data]
    groups = [data, who.group(grid.tolist(), device)]
    mesh = DeviceMesh.from_group(groups, device.type, grid, mesh_dim_names=names)
    split_layers(model, mesh[names[1]])
    shard(model, mesh[names[0]])
    return model, groups


def trainer(job: str, who: Contender, device: torch.device, args: argparse.Namespace) -> Step:
    torch.manual_seed(0)
    with device:
        plain = llama(args.layers, args.width, args.vocabulary).to(torch.bfloat16)
    model, groups = parallelized(plain, job, who, device)
    torch.manual_seed(groups[0].rank())
    tokens = torch.randint(args.vocabulary, (1, args.tokens + 1), device=device)
    # The fused optimizers refuse parameters of different meshes.
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3, foreach=False)

    def step() -> Tensor:
        loss = cross_entropy(model(tokens[:, :-1])[0].float(), tokens[0, 1:])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def times_ms(steps: Sequence[Step], args: argparse.Namespace) -> tuple[list[float], bool]:
    """For each, the slowest rank's time, as the median of the runs; and whether all train alike."""
    times = torch.zeros(args.runs + 1, len(steps), dtype=torch.float64)
    losses = torch.zeros_like(times)
    for run in range(args.runs + 1):
        for number, step in enumerate(steps):
            dist.barrier()
            start = time.perf_counter()
            losses[run, number] = [step() for _ in range(args.steps)][-1].item()
            times[run, number] = (time.perf_counter() - start) * 1e3 / args.steps
    progress = losses[0, -1] - losses[-1, -1]
    agree = bool((losses - losses[:, -1:]).abs().max() < progress / 10)
    if not agree:
        print(f"rank {dist.get_rank()}: the losses disagree, or do not fall:\n{losses}", flush=True)
    dist.all_reduce(times, dist.ReduceOp.MAX)
    return [float(time_ms) for time_ms in times[1:].median(0).values], agree


def write_trace(step: Step, path: Path) -> None:
    with torch.profiler.profile() as profile:
        dist.barrier()
        [step() for _ in range(2)][-1].item()
    if dist.get_rank() < 2:
        profile.export_chrome_trace(f"{path}.{dist.get_rank()}.json.gz")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--layers", type=int, default=8)
    parser.add_argument("--width", type=int, default=2048)
    parser.add_argument("--vocabulary", type=int, default=32000)
    parser.add_argument("--tokens", type=int, default=2048, help="of a rank")
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--steps", type=int, default=3, help="of a run")
    parser.add_argument(
        "--nccl-blocks", type=int, nargs="+", default=[12, 32], help="or as many as fit"
    )
    parser.add_argument("--blocks", type=int, nargs="*", default=[], help="also cap the backend")
    parser.add_argument("--traces", type=Path, help="a folder for profiles of two steps")
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    device = torch.device("cpu")
    ours, peers = [Contender("backend", "qreduce")], [Contender("Gloo", "gloo", is_peer=True)]
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)
        peers = [Contender(f"NCCL {most}", "nccl", True, most) for most in args.nccl_blocks]
        ours += [Contender(f"backend {most}", "qreduce", blocks=most) for most in args.blocks]
        if "libqreduce_nccl" in os.environ.get("LD_PRELOAD", ""):
            ours.append(Contender("drop-in", "nccl", blocks=max(args.nccl_blocks)))
    dist.init_process_group("gloo")
    everyone = [*ours, *peers]
    title = f"{dist.get_world_size()} ranks, ms"
    lines: list[Sequence[object]] = [[title, *(who.name for who in everyone), "Gain"]]
    gains, all_agree = [], True
    for job in args.jobs:
        if dist.get_rank() == 0:
            print(f"{job}, {dist.get_world_size()} ranks", file=sys.stderr, flush=True)
        steps = [trainer(job, who, device, args) for who in everyone]
        times, agree = times_ms(steps, args)
        all_agree &= agree
        gains.append([min(times[len(ours) :]) / own for own in times[: len(ours)]])
        cells = (f"{time_ms:.1f}" for time_ms in times)
        lines.append([job, *cells, " / ".join(f"{gain:.2f}×" for gain in gains[-1])])
        for who, step in zip(everyone, steps, strict=True) if args.traces else ():
            write_trace(step, args.traces / f"{job}-{who.name}".replace(" ", "-").replace("+", "-"))
        del steps
        gc.collect()
    means = (f"{statistics.geometric_mean(own):.2f}×" for own in zip(*gains, strict=True))
    lines.append(["Geometric mean", *([""] * len(everyone)), " / ".join(means)])
    if dist.get_rank() == 0:
        print(markdown(lines), flush=True)
    dist.destroy_process_group()
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
