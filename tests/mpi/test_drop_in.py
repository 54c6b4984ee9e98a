"""The drop-in, with the build's MPI and with those whose prefixes $QREDUCE_OTHER_MPIS lists."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import BIN, BUILD, LIB, ROOT, must_run, run

OTHERS = [prefix for prefix in os.environ.get("QREDUCE_OTHER_MPIS", "").split(":") if prefix]


@dataclass
class Mpi:
    mpirun: Path | str = "mpirun"
    program: Path = BIN / "qreduce-mpi-program"
    library: Path = LIB / "libqreduce_mpi.so"

    def launch(self, ranks, *checks, **variables):
        preload = ("--mpi",) if self == Mpi() else ("--preload", self.library)
        job = (self.mpirun, "-np", ranks, self.program, *checks)
        variables = os.environ | variables | {"QREDUCE_MPI_REPORT": "1"}
        return run(BIN / "qreduce", "run", *preload, "--", *job, env=variables)

    def report(self, ranks, *checks):
        """What all ranks say after "took"."""
        result = self.launch(ranks, *checks)
        if result.returncode == 77:
            pytest.skip("there is no NVIDIA GPU")
        assert result.returncode == 0, result.stderr
        assert "warning" not in result.stderr
        reports = re.findall(r"qreduce: rank \d+ took (.*)", result.stderr)
        assert len(reports) == ranks
        assert len(set(reports)) == 1
        return reports[0]


@pytest.fixture(scope="module", params=["", *OTHERS], ids=lambda path: Path(path).name or "own")
def mpi(request, tmp_path_factory):
    if not request.param:
        return Mpi()
    tools, folder = Path(request.param).resolve() / "bin", tmp_path_factory.mktemp("mpi")
    # conda-forge's wrappers name a compiler of their own.
    variables = os.environ | {"OMPI_CXX": "g++", "MPICH_CXX": "g++"}
    settings = (f"-Dqreduce_DIR={BUILD}", f"-DMPI_CXX_COMPILER={tools}/mpicxx")
    must_run("cmake", "-GNinja", "-S", ROOT / "client/mpi", "-B", folder, *settings, env=variables)
    must_run("cmake", "--build", folder, env=variables)
    source = Path(__file__).with_name("program.cc")
    flags = ("-std=c++20", f"-Wl,-rpath,{tools.parent}/lib")
    must_run(tools / "mpicxx", *flags, source, "-o", folder / "a.out", env=variables)
    return Mpi(tools / "mpirun", folder / "a.out", folder / "libqreduce_mpi.so")


@pytest.mark.parametrize(("ranks", "taken"), [(2, 20), (3, 36)])
def test_it_takes_the_four_collectives(mpi, ranks, taken):
    rest = 48 - taken
    assert (
        mpi.report(ranks, "sizes")
        == f"{taken} calls and passed on {rest}: {rest} where MPI is faster"
    )


@pytest.mark.parametrize(("ranks", "taken"), [(2, 70), (3, 108)])
def test_gpu_memory_alone_and_beside_host_memory(ranks, taken):
    assert Mpi().report(ranks, "gpu-memory").startswith(f"{taken} calls")


def test_a_gpu_may_be_reset_between_calls_and_before_finalize():
    assert Mpi().report(2, "gpu-reset").startswith("8 calls")


def test_eight_ranks_sum_in_rank_order_on_any_number_of_cores():
    assert Mpi().report(8, "rank-order") == "1 calls and passed on 0"


def test_what_it_cannot_do_goes_to_mpi(mpi):
    assert mpi.report(3, "types", "user-operation", "inter-communicator", "mixed-types") == (
        "31 calls and passed on 12: 5 for the operation, 6 for the datatype, "
        "1 on inter-communicators"
    )


def test_a_freed_communicator_makes_room_for_another():
    assert Mpi().report(4, "communicators") == "1200 calls and passed on 0"


def test_messages_move_while_a_rank_waits(mpi):
    assert mpi.report(3, "progress") == "8 calls and passed on 0"


def test_a_mismatch_reaches_the_error_handler(mpi):
    assert "without a daemon's group" in mpi.report(2, "mismatch")


def test_threads_may_use_their_own_communicators(mpi):
    assert mpi.report(3, "threads").startswith("348 calls")


def test_large_counts(mpi):
    report = mpi.report(2, "large-counts")
    if report == "0 calls and passed on 0":
        pytest.skip("this MPI has no large-count forms")
    assert report == "4 calls and passed on 0"


def test_a_sessions_communicator_outlives_finalize(mpi):
    report = mpi.report(3, "session")
    if report == "0 calls and passed on 0":
        pytest.skip("this MPI has no sessions")
    assert report == "8 calls and passed on 0"


def test_without_a_daemon_the_job_runs_with_one_warning(mpi, tmp_path):
    variables = {"LD_PRELOAD": str(mpi.library), "QREDUCE_RUNTIME_DIR": str(tmp_path)}
    result = must_run(mpi.mpirun, "-np", 2, mpi.program, "sizes", env=os.environ | variables)
    assert result.stderr.count("qreduce: warning") == 1
    assert str(tmp_path) in result.stderr


def test_a_bad_variable_is_named_and_the_job_runs():
    result = Mpi().launch(2, "sizes", QREDUCE_CODEC="q5")
    assert result.returncode == 0
    assert result.stderr.count("QREDUCE_CODEC") == 1


def test_a_drop_in_for_another_kind_of_mpi_says_so(mpi):
    if "HYDRA" not in run(mpi.mpirun, "--version").stdout:
        pytest.skip("this is the build's kind")
    result = Mpi(mpi.mpirun, mpi.program).launch(2, "sizes")
    assert result.returncode != 0
    assert "was built for Open MPI" in result.stderr
