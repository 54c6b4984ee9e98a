"""Measures qreduce beside NCCL and PyTorch, and writes comparison.csv, a summary and plots.

Ranks that share an NVIDIA GPU run under a private MPS server, except in the case `daemon`.
"""

import argparse
import csv
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from equal_summary import summarize_equal
from forms_summary import COLLECTIVES, FUSED, summarize_forms
from summary import CODECS, KIB, MIB, Row, plot, summarize

HERE = Path(__file__).resolve().parent
DEPLOY = HERE.parents[1] / "deploy"
CASES = (
    *("graph", "eager", "long", "daemon", "torch"),
    *("codecs", "tails", "host", "forms", "alone", "ragged"),
    *("equal", "equal-shares", "few", "groups", "few-codecs", "ring"),
)
GRAPH_CALLS = 40
# NCCL uses no more than this, and its grids must all be resident on a shared GPU.
NCCL_MAX_BLOCKS = 64


@dataclass(frozen=True)
class Machine:
    bin: Path
    gpus: int
    multiprocessors: int
    nvidia: bool

    def nccl_blocks(self, world: int) -> str:
        ranks_per_gpu = -(-world // self.gpus)
        most = min(NCCL_MAX_BLOCKS, self.multiprocessors // ranks_per_gpu)
        most = 1 << (most.bit_length() - 1)
        return f"{most // 2},{most}"

    def equal_blocks(self, world: int) -> str:
        """What a model leaves to a collective."""
        return "8,16,32" if world <= 2 * self.gpus else "8,16"


def find_machine(programs: Path) -> Machine:
    qreduce = str(programs / "qreduce")
    answer = subprocess.check_output([qreduce, "run", "--", qreduce, "topology", "--json"])
    for backend in json.loads(answer)["backends"]:
        if gpus := backend["gpus"]:
            return Machine(
                programs, len(gpus), gpus[0]["multiprocessors"], backend["name"] == "cuda"
            )
    sys.exit("compare.py: there is no GPU; on the CPU, qreduce-bench runs beside MPI by itself")


def bench_flags(case: str, world: int, machine: Machine) -> str | None:
    """qreduce-bench's flags, or None if the case leaves this world out."""
    peers = f"--nccl-blocks {machine.nccl_blocks(world)}"
    replayed = f"-b 16K -e 64M -G -n {GRAPH_CALLS} --memory both"
    lossy = f"--codec exact,{','.join(CODECS)} -b 64M -e 64M -G --no-peers"
    alone = "-b 64M -e 64M -G --form split-k,permute,permute-in-place --columns 64"
    blocks = machine.equal_blocks(world)
    equal = f"-G -n 8 --max-blocks {blocks} --nccl-blocks {blocks}"
    if world == 1:
        return {"alone": alone, "ragged": "-b 64M -e 64M -G --form permute --columns 65"}.get(case)
    return {
        "graph": f"{replayed} -f 4 --limits {peers}",
        "eager": f"-b 16K -e 16K -n 1000 -w 100 {peers}",
        "equal": f"{equal} -b 4M -e 256M -f 64 --memory both",
        "equal-shares": f"{equal} -b 256M -e 256M --form reduce-scatter,all-gather",
        # Without NVLink, NCCL gives a peer only two blocks, whatever it is allowed.
        "ring": "-G -n 8 --max-blocks 2,16 --nccl-blocks 2,16 -b 16K -e 64M -f 4 -r 3 --form ring",
        "few": "-b 64M -e 64M -G -n 4 -r 3 --link host --max-blocks 4,32 --no-peers",
        "few-codecs": "--codec q8,q4 -b 256M -e 256M -G -n 2 -r 3 --max-blocks 8,16 --no-peers "
        "--heavy-tails --refined",
        "groups": f"{replayed} -f 64 --groups 32 --no-peers" if world == 2 else None,
        "codecs": lossy,
        "tails": "--codec q8,q6,q4 -b 64M -e 64M -G --no-peers --heavy-tails",
        "forms": f"-b 16K -e 64M -f 4 -G -n 30 -r 3 {peers} --form {','.join(COLLECTIVES + FUSED)}",
        "host": f"{lossy} --link host -n 4 -r 3 --max-blocks 16",
        "long": "-b 64M -e 640M -f 10 -G -n 5 --no-peers" if world == 2 else None,
        "daemon": "-b 16K -e 4M -f 16 --executor daemon -n 10 -r 3" if world == 2 else None,
    }.get(case)


def command(case: str, world: int, machine: Machine, table: Path) -> list[str] | None:
    launch = [str(DEPLOY / "launch"), str(machine.bin), str(world)]
    if case != "torch":
        flags = bench_flags(case, world, machine)
        return [*launch, "qreduce-bench", *flags.split(), "--csv", str(table)] if flags else None
    if world == 1 or not machine.nvidia or importlib.util.find_spec("torch") is None:
        return None
    # With eight ranks on one GPU its larger grids are not all resident, and it hangs.
    largest = 256 * KIB if world >= 8 * machine.gpus else 64 * MIB
    sizes = [str(size) for size in (16 * KIB << 2 * step for step in range(7)) if size <= largest]
    peer = [sys.executable, str(HERE / "torch_peer.py"), "--csv", str(table)]
    return [*launch, *peer, "--calls", str(GRAPH_CALLS), "--sizes", *sizes]


def measure(case: str, world: int, machine: Machine) -> Iterator[Row]:
    environment = os.environ | {
        "NCCL_MULTI_RANK_GPU_ENABLE": "1",
        "NCCL_SOCKET_IFNAME": "lo",
        "GLOO_SOCKET_IFNAME": "lo",
        "TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES": "1",
    }
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder) / "rows.csv"
        words = command(case, world, machine, table)
        if words is None:
            return
        if machine.nvidia and world > machine.gpus and case != "daemon":
            words.insert(0, str(DEPLOY / "with-mps"))
        print(f"{case}, {world} ranks", file=sys.stderr, flush=True)
        run = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
        if run.returncode != 0:
            raise RuntimeError(f"{case}, {world} ranks, failed:\n{run.stdout}{run.stderr}")
        with table.open(newline="") as rows:
            yield from ({"case": case} | row for row in csv.DictReader(rows))


def save(rows: list[Row], table: Path) -> None:
    table.parent.mkdir(parents=True, exist_ok=True)
    with table.open("w", newline="") as file:
        writer = csv.DictWriter(file, list({key: None for row in rows for key in row}))
        writer.writeheader()
        writer.writerows(rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=HERE.parents[1] / "build/bin")
    parser.add_argument("--results", type=Path, default=Path("results"))
    parser.add_argument("--worlds", type=int, nargs="+", default=[1, 2, 4, 8])
    parser.add_argument(
        "--cases",
        nargs="*",
        choices=CASES,
        default=CASES,
        help="none: redo the summary and the plots from comparison.csv",
    )
    args = parser.parse_args()
    table = args.results / "comparison.csv"

    failures = 0
    if args.cases:
        machine = find_machine(args.bin)
        rows: list[Row] = []
        for case in args.cases:
            for world in args.worlds:
                try:
                    rows += measure(case, world, machine)
                except RuntimeError as failure:
                    print(failure, file=sys.stderr)
                    failures += 1
            # A run that is cut short keeps its finished cases.
            if rows:
                save(rows, table)
        if not rows:
            sys.exit("no case gave a result")

    with table.open(newline="") as file:
        rows = list(csv.DictReader(file))
    print(summarize(rows), summarize_forms(rows), summarize_equal(rows), sep="\n\n")
    if importlib.util.find_spec("matplotlib") is None:
        print("no plots: matplotlib is not installed", file=sys.stderr)
    else:
        plot(rows, args.results)
    return 1 if failures or any(row["wrong"] not in ("", "0") for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
