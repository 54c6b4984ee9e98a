"""Starts Python ranks, with the interpreter that $QREDUCE_TEST_PYTHON names."""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack

import pytest
from harness import BUILD, run

PYTHON = os.environ.get("QREDUCE_TEST_PYTHON", sys.executable)
SETTINGS = {"PYTHONPATH": str(BUILD / "python"), "OMP_NUM_THREADS": "1"}
SETTINGS |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
# NCCL's kernels of all ranks must fit on one GPU together.
SETTINGS |= {"NCCL_MAX_CTAS": "8"}


def require(*modules):
    check = "import sys, importlib.util as u; sys.exit(not all(map(u.find_spec, sys.argv[1:])))"
    if run(PYTHON, "-c", check, *modules).returncode != 0:
        pytest.skip(f"set QREDUCE_TEST_PYTHON to a Python with {', '.join(modules)}")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run_ranks(world, *arguments, each=lambda rank: {}):
    """Each rank's exit status and output, with the variables that torchrun would set."""
    common = os.environ | SETTINGS | {"WORLD_SIZE": str(world)}
    common |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    with ExitStack() as stack:
        started = []
        for rank in range(world):
            log = stack.enter_context(tempfile.TemporaryFile("w+"))
            variables = common | {"RANK": str(rank), "LOCAL_RANK": str(rank)} | each(rank)
            process = subprocess.Popen([PYTHON, *arguments], stdout=log, stderr=log, env=variables)
            stack.callback(process.kill)
            started.append((process, log))
        codes = [process.wait(600) for process, _ in started]
        for _, log in started:
            log.seek(0)
        return [(code, log.read()) for code, (_, log) in zip(codes, started, strict=True)]


def expect_success(results):
    """Shows every rank that failed, since the first may only have lost a peer."""
    failed = [f"rank {rank}: {text[-6000:]}" for rank, (code, text) in enumerate(results) if code]
    assert not failed, "\n".join(failed)
