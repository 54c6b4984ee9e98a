"""Prints how many times as fast as MPI the drop-in is, with a core for each rank."""

import argparse
import csv
import os
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from summary import markdown

FORMS = ("all-reduce", "reduce-scatter", "all-gather", "broadcast")
# MPI is otherwise as it comes.
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def bench(folder: Path, world: int, *arguments: str) -> list[dict[str, str]]:
    with tempfile.NamedTemporaryFile("r") as table:
        launcher = ["mpirun", "-np", str(world), "--use-hwthread-cpus", "--bind-to", "hwthread"]
        program = [
            str(folder / "qreduce-bench"),
            "--backend",
            "cpu",
            "-d",
            "f32",
            "--csv",
            table.name,
        ]
        command = [str(folder / "qreduce"), "run", "--mpi", "--", *launcher, *program, *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | AS_ROOT)
        return list(csv.DictReader(table))


def main() -> None:
    cores = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"))
    parser.add_argument(
        "--worlds", type=int, nargs="+", default=[n for n in (2, 8, 16) if n <= cores]
    )
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    parser.add_argument("--calls", default="10")
    args = parser.parse_args()

    sizes = ["4 KiB", "16 KiB", "64 KiB", "256 KiB", "1 MiB", "4 MiB", "16 MiB"]
    lines: list[Sequence[object]] = [["Call", "Ranks", "Mean", *sizes]]
    notes = []
    for world in args.worlds:
        forms = ",".join(args.forms)
        rows = bench(
            args.bin, world, "-b", "4K", "-e", "16M", "-n", args.calls, "-w", "2", "--form", forms
        )
        for form in args.forms:
            mpi, ours = (
                [
                    float(row["time_us"])
                    for row in rows
                    if (row["form"], row["library"]) == (form, who)
                ]
                for who in ("mpi", "drop-in")
            )
            gains = [a / b for a, b in zip(mpi, ours, strict=True)]
            mean = f"{statistics.geometric_mean(gains):.2f}×"
            lines.append([form, world, mean, *(f"{gain:.2f}" for gain in gains)])
        large = ("-b", "64M", "-e", "64M", "-n", "2", "-w", "1", "--memory", "group", "--no-peers")
        copy, call = bench(args.bin, world, *large, "--limits")
        rate, limit = 2 * world * float(call["algbw_gbps"]), float(copy["algbw_gbps"])
        notes.append(f"Group buffers, {world} ranks: {rate:.1f} GB/s, {rate / limit:.0%} of a copy")
    print(markdown(lines), *notes, sep="\n")


if __name__ == "__main__":
    main()
