"""Runs commands on a simulated node."""

from harness import ROOT, run

RUN = ROOT / "tests/simulator/run"


def simulate(machine, *command, options=(), **more):
    return run(RUN, *options, machine, "--", *command, **more)


def must_simulate(machine, *command, **more):
    result = simulate(machine, *command, **more)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-8000:]
    return result


def bench(world, size_bytes, *flags, calls=1):
    """A command that makes that many calls, and two more."""
    sizes = ("-b", size_bytes, "-e", size_bytes, "-n", 1, "-w", 0, "-r", calls)
    return ("mpirun", "-np", world, "qreduce-bench", "--no-peers", *sizes, *flags)
