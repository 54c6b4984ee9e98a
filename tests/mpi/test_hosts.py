import subprocess

import pytest
from harness import BIN, LIB, run
from hosts import make_hosts

PRELOAD = ("-x", f"LD_PRELOAD={LIB}/libqreduce_mpi.so", "-x", "QREDUCE_MPI_REPORT=1")
PROGRAM = BIN / "qreduce-mpi-program"


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    making = make_hosts(3, tmp_path_factory.mktemp("hosts"))
    try:
        made = making.__enter__()
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this needs iproute2, and the right to make network namespaces")
    yield made
    making.__exit__(None, None, None)


@pytest.mark.parametrize(
    ("ranks", "order"), [((2, 2), "slot"), ((3, 1), "slot"), ((2, 3, 2), "node")], ids=str
)
def test_results_are_right_across_hosts(hosts, ranks, order):
    checks = ("sizes", "types", "mixed-types", "progress", "freeing")
    result = run(*hosts.mpirun(ranks, "--map-by", order, *PRELOAD, PROGRAM, *checks))
    assert result.returncode == 0, result.stderr
    # Only the calls on communicators that are being freed have no group.
    assert result.stderr.count(" 4 without a daemon's group") == sum(ranks)


def test_each_byte_crosses_the_link_once_each_way(hosts):
    before = hosts.traffic(1)
    result = run(*hosts.mpirun((4, 4), *PRELOAD, PROGRAM, "traffic"))
    assert result.returncode == 0, result.stderr
    crossings = [(b - a) / 2**26 for a, b in zip(before, hosts.traffic(1), strict=True)]
    print("bytes sent and received, for each of the message:", crossings)
    assert crossings == pytest.approx([1, 1], abs=0.1)


def test_gpu_memory_across_hosts(hosts):
    result = run(*hosts.mpirun((2, 1), *PRELOAD, PROGRAM, "gpu-memory"))
    if result.returncode == 77:
        pytest.skip("there is no NVIDIA GPU")
    assert result.returncode == 0, result.stderr
