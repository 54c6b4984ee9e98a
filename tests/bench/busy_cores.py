"""Times whole MPI jobs with and without the drop-in, in turns, on cores that others want too."""

import argparse
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from drop_in import AS_ROOT
from summary import markdown

# The message's bytes, the calls of two ranks, and the multiplications before each.
JOBS = {
    "4 KiB": (4 << 10, 40_000, 0),
    "64 KiB": (64 << 10, 8_000, 0),
    "1 MiB": (1 << 20, 800, 0),
    "16 KiB, with work": (16 << 10, 1_500, 50_000),
}


@contextmanager
def busy(cores: Sequence[int]) -> Iterator[None]:
    with ExitStack() as stack:
        for core in cores:
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: 0"]))
            stack.callback(process.kill)
            os.sched_setaffinity(process.pid, {core})
        yield


def seconds(command: Sequence[object]) -> float:
    words = [str(word) for word in command]
    return float(subprocess.check_output(words, env=os.environ | AS_ROOT))


def main() -> None:
    cores = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"))
    parser.add_argument("--beside", type=Path, help="the bin folder of another build to time")
    parser.add_argument("--world", type=int, default=len(cores))
    parser.add_argument("--bind-to", default="hwthread", help="mpirun's; none if oversubscribed")
    parser.add_argument("--idle", action="store_true", help="start no busy processes")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1, help="of the number of calls")
    args = parser.parse_args()

    binding = "none" if args.world > len(cores) else args.bind_to
    launcher = ["mpirun", "-np", args.world, "--use-hwthread-cpus", "--oversubscribe"]
    builds = {"Drop-in": args.bin} | ({"Other build": args.beside} if args.beside else {})
    prefixes: dict[str, list[object]] = {"MPI": []}
    prefixes |= {name: [bin / "qreduce", "run", "--mpi", "--"] for name, bin in builds.items()}

    lines: list[Sequence[object]] = [["µs a call", *prefixes]]
    with busy([] if args.idle else cores):
        for job, (size, calls, work) in JOBS.items():
            calls = round(calls * args.scale * (2 / args.world) ** 2)
            program = ["--bind-to", binding, args.bin / "qreduce-mpi-loop", size, calls, work]
            runs = [
                [seconds([*prefix, *launcher, *program]) for prefix in prefixes.values()]
                for _ in range(args.runs)
            ]
            medians = (statistics.median(times) for times in zip(*runs, strict=True))
            lines.append([job, *(f"{1e6 * time / calls:.1f}" for time in medians)])
    print(markdown(lines))


if __name__ == "__main__":
    main()
