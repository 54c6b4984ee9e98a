"""Prints how many times as fast as the faster MPI the drop-in is, with a core for each rank."""

import argparse
import os
import subprocess
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from statistics import geometric_mean

from summary import KIB, MIB, markdown

# MPI is otherwise as it comes.
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
PASSED_ON = ("passed-on", "scan")
RANGES = {
    "To 2 KiB": range(2 * KIB + 1),
    "8 to 128 KiB": range(2 * KIB + 1, 128 * KIB + 1),
    "From 512 KiB": range(128 * KIB + 1, 1024 * MIB),
}


@dataclass
class Timing:
    call: str
    share_bytes: int
    mpi_us: float
    drop_in_us: float

    @property
    def gain(self) -> float:
        return self.mpi_us / self.drop_in_us


@dataclass
class Mpi:
    """`launcher` starts the daemon too, and ends with the option for the number of ranks."""

    launcher: list[object]
    program: Path
    variables: dict[str, str] = field(default_factory=dict)

    def measure(self, world: int, *arguments: object) -> list[Timing]:
        command = [str(word) for word in (*self.launcher, world, self.program, *arguments)]
        output = subprocess.check_output(command, env=os.environ | self.variables, text=True)
        rows = map(str.split, output.splitlines())
        return [Timing(call, int(size), float(mpi), float(ours)) for call, size, mpi, ours in rows]


def open_mpi(folder: Path, threads: int = 1) -> Mpi:
    mpirun = ["mpirun", "--use-hwthread-cpus", "--map-by", f"slot:pe={threads}", "-np"]
    variables = AS_ROOT | {"QREDUCE_THREADS": str(threads)}
    launcher: list[object] = [folder / "qreduce", "run", "--mpi", "--", *mpirun]
    return Mpi(launcher, folder / "qreduce-mpi-calls", variables)


def intel_mpi(folder: Path, root: Path) -> Mpi:
    preload = ["--preload", root / "drop-in/libqreduce_mpi.so"]
    hydra = [root / "bin/mpiexec.hydra", "-bootstrap", "fork", "-localhost", "127.0.0.1", "-n"]
    variables = {"I_MPI_ROOT": str(root), "I_MPI_FABRICS": "shm"}
    launcher: list[object] = [folder / "qreduce", "run", *preload, "--", *hydra]
    return Mpi(launcher, root / "bin/qreduce-mpi-calls", variables)


def beside_the_faster(runs: Sequence[list[Timing]]) -> dict[str, list[Timing]]:
    """For each call and size, the timing from the run whose MPI was the faster."""
    by_call = defaultdict(list)
    for timings in zip(*runs, strict=True):
        by_call[timings[0].call].append(min(timings, key=attrgetter("mpi_us")))
    return by_call


def gains(timings: Sequence[Timing]) -> list[str]:
    def mean(sizes: range) -> str:
        some = [timing.gain for timing in timings if timing.share_bytes in sizes]
        return f"{geometric_mean(some):.2f}" if some else ""

    every = [timing.gain for timing in timings]
    return [f"{geometric_mean(every):.2f}×", f"{min(every):.2f}", *map(mean, RANGES.values())]


def gain_from_threads(folder: Path, threads: int) -> float:
    sizes = ("-b", 32 * MIB, "-e", 32 * MIB)
    one, many = (open_mpi(folder, n).measure(2, "all-reduce", *sizes)[0] for n in (1, threads))
    return one.drop_in_us / many.drop_in_us


def main() -> None:
    cores = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"))
    parser.add_argument(
        "--worlds", type=int, nargs="+", default=[n for n in (2, 4, 16) if n <= cores]
    )
    parser.add_argument("arguments", nargs="*", help="for qreduce-mpi-calls, after --")
    args = parser.parse_args()

    mpis = [open_mpi(args.bin)]
    intel = args.bin.resolve().parent / "intel-mpi"
    if intel.exists():
        mpis.append(intel_mpi(args.bin, intel))
    else:
        print("Beside Open MPI alone: tests/bench/build-intel-mpi adds the stronger peer.")

    lines: list[Sequence[object]] = [["Call", "Ranks", "Mean", "Least", *RANGES]]
    notes = []
    for world in args.worlds:
        runs = [mpi.measure(world, *args.arguments) for mpi in mpis]
        for call, timings in beside_the_faster(runs).items():
            if call in PASSED_ON:
                more_us = timings[0].drop_in_us - timings[0].mpi_us
                notes.append(f"{call}, {world} ranks: {more_us:+.3f} µs")
            else:
                lines.append([call, world, *gains(timings)])
    if (threads := min(cores // 2, 8)) > 1:
        gain = gain_from_threads(args.bin, threads)
        notes.append(f"32 MiB, 2 ranks of {threads} threads: {gain:.2f}× one thread each")
    print(markdown(lines), *notes, sep="\n")


if __name__ == "__main__":
    main()
