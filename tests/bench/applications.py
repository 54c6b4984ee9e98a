"""Runs LAMMPS and Quantum ESPRESSO with and without the MPI drop-in, in turns.

Start it under `qreduce run`, or beside a daemon. It needs Debian's lammps, lammps-examples,
quantum-espresso and quantum-espresso-data.
"""

import argparse
import math
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from drop_in import AS_ROOT
from summary import markdown

SILICON = """
&control
  pseudo_dir='/usr/share/espresso/pseudo', tprnfor=.true., tstress=.true.
/
&system
  ibrav=2, celldm(1)=10.2, nat=2, ntyp=1, ecutwfc=50
/
&electrons
  conv_thr=1d-10
/
ATOMIC_SPECIES
  Si 28.086 Si.pz-vbc.UPF
ATOMIC_POSITIONS alat
  Si 0 0 0
  Si 0.25 0.25 0.25
K_POINTS automatic
  6 6 6 1 1 1
"""
PEPTIDE = Path("/usr/share/lammps/examples/peptide")
# The command, and what finds the energies in its output.
PROGRAMS = {
    "LAMMPS, peptide": ("lmp -in in.peptide", r"TotEng += +(\S+)"),
    "Quantum ESPRESSO, silicon": ("pw.x -in silicon.in", r"! +total energy += +(\S+)"),
}
VARIABLES = AS_ROOT | {"OMP_NUM_THREADS": "1", "QREDUCE_MPI_REPORT": "1"}


@dataclass
class Run:
    seconds: float
    energies: list[float]
    report: str


def run(command: Sequence[str], energy: str, folder: str) -> Run:
    start = time.monotonic()
    result = subprocess.run(
        command, cwd=folder, env=os.environ | VARIABLES, capture_output=True, text=True, check=True
    )
    energies = [float(text) for text in re.findall(energy, result.stdout)]
    return Run(time.monotonic() - start, energies, result.stderr)


def agree(ours: Run, theirs: Run) -> bool:
    """Up to the order of summation."""
    pairs = zip(ours.energies, theirs.energies, strict=True)
    return bool(theirs.energies) and all(math.isclose(a, b, rel_tol=1e-7) for a, b in pairs)


def describe_times(runs: Sequence[Run]) -> str:
    seconds = [it.seconds for it in runs]
    return f"{statistics.median(seconds):.2f} ({min(seconds):.2f} to {max(seconds):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"))
    parser.add_argument("--world", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--runs", type=int, default=15)
    args = parser.parse_args()

    preload = ["-x", f"LD_PRELOAD={args.bin.resolve().parent}/lib/libqreduce_mpi.so"]
    launcher = ["mpirun", "--use-hwthread-cpus", "-np", str(args.world)]
    lines: list[Sequence[object]] = [["Program", "Taken", "Open MPI, s", "Drop-in, s"]]
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(PEPTIDE, folder, dirs_exist_ok=True)
        Path(folder, "silicon.in").write_text(SILICON)
        for name, (command, energy) in PROGRAMS.items():
            jobs = [[*launcher, *options, *command.split()] for options in ([], preload)]
            pairs = [[run(job, energy, folder) for job in jobs] for _ in range(args.runs)]
            if not all(agree(ours, theirs) for theirs, ours in pairs):
                sys.exit(f"{name}: the energies differ")
            calls, taken = re.findall(r"qreduce: all +(\d+) +(\d+)", pairs[0][1].report)[0]
            times = map(describe_times, zip(*pairs, strict=True))
            lines.append([name, f"{int(taken):,} of {int(calls):,}", *times])
    print(markdown(lines))


if __name__ == "__main__":
    main()
