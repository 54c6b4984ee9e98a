"""Builds the wheel, which takes minutes without ccache, and uses it away from the checkout."""

import os

import pytest
from harness import ROOT, must_run
from ranks import PYTHON

JOB = """
import numpy, os, qreduce
with qreduce.Communicator("g") as comm:
    # One write, so that the ranks' lines stay whole.
    os.write(1, f"{comm.all_reduce(numpy.ones(3))} {qreduce.__file__}\\n".encode())
"""


def test_the_wheel_brings_all_that_a_job_needs(tmp_path):
    if "QREDUCE_TEST_WHEEL" not in os.environ:
        pytest.skip("set QREDUCE_TEST_WHEEL")
    must_run(PYTHON, "-m", "venv", tmp_path / "venv")
    tools = tmp_path / "venv/bin"
    must_run(tools / "pip", "wheel", "--no-deps", "-w", tmp_path, ROOT, timeout=3000)
    (wheel,) = tmp_path.glob("qreduce-*-abi3-*.whl")
    must_run(tools / "pip", "install", wheel)
    job = ("mpirun", "-np", 2, tools / "python", "-c", JOB)
    output = must_run(tools / "qreduce", "run", "--nccl", "--", *job, cwd=tmp_path).stdout
    assert output.count(f"[2. 2. 2.] {tmp_path}") == 2
    must_run(tools / "qreduce", "run", "--", tools / "qreduce", "doctor", cwd=tmp_path)
    bench = ("mpirun", "-np", 2, tools / "qreduce-bench", "-e", "64K")
    assert "# wrong values: 0" in must_run(tools / "qreduce", "run", "--", *bench).stdout

    (package,) = tmp_path.glob("venv/lib/*/site-packages/qreduce")
    needs = must_run("ldd", package / "bin/qreduced", package / "_native.abi3.so").stdout
    outside = {
        line.split(".")[0].strip()
        for line in needs.splitlines()
        if "=> /" in line and str(package) not in line
    }
    assert outside <= {"libc", "libm", "libgcc_s", "libstdc++"}
