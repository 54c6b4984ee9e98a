"""The MPI drop-in on simulated GPU memory. The program of tests/mpi checks its own results."""

import re

import pytest
from harness import LIB
from simulated import must_simulate


def calls_taken(machine, ranks, check):
    variables = ("-x", f"LD_PRELOAD={LIB}/libqreduce_mpi.so", "-x", "QREDUCE_MPI_REPORT=1")
    program = ("qreduce-simulated-mpi-program", check)
    result = must_simulate(machine, "mpirun", "-np", ranks, *variables, *program)
    counts = re.findall(r"took (\d+) calls", result.stderr)
    assert counts == counts[:1] * ranks
    return int(counts[0])


@pytest.mark.parametrize(("machine", "ranks"), [("h100-nvswitch", 3), ("rtx4090-no-peer", 2)])
def test_gpu_memory_alone_and_beside_host_memory(machine, ranks):
    assert calls_taken(machine, ranks, "gpu-memory") == 132


def test_short_random_calls():
    assert calls_taken("h100-nvswitch", 3, "gpu-random") > 500
