"""The drop-in, under a program in C++."""

import os
import re
from dataclasses import replace

import pytest
from harness import must_run, run


@pytest.mark.parametrize(("ranks", "taken"), [(2, 20), (3, 36)])
def test_it_takes_the_four_collectives(mpi, ranks, taken):
    rest = 48 - taken
    assert (
        mpi.report(ranks, "sizes")
        == f"{taken} calls and passed on {rest}: {rest} where MPI is faster"
    )


@pytest.mark.parametrize(("ranks", "taken"), [(2, 70), (3, 108)])
def test_gpu_memory_alone_and_beside_host_memory(own_mpi, ranks, taken):
    assert own_mpi.report(ranks, "gpu-memory").startswith(f"{taken} calls")


def test_a_gpu_may_be_reset_between_calls_and_before_finalize(own_mpi):
    assert own_mpi.report(2, "gpu-reset").startswith("8 calls")


def test_eight_ranks_sum_in_rank_order_on_any_number_of_cores(own_mpi):
    assert own_mpi.report(8, "rank-order") == "1 calls and passed on 0"


def test_what_it_cannot_do_goes_to_mpi(mpi):
    assert mpi.report(3, "types", "user-operation", "inter-communicator", "mixed-types") == (
        "31 calls and passed on 12: 5 for the operation, 6 for the datatype, "
        "1 on inter-communicators"
    )


def test_it_takes_contiguous_types_but_not_those_that_permute(mpi):
    assert mpi.report(3, "contiguous-types") == "3 calls and passed on 3: 3 for the datatype"


def test_the_report_counts_every_collective_with_its_bytes_and_time(mpi):
    result = mpi.launch(3, "other-collectives", "with-fortran")
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("took 4 calls and passed on 16: 16 of other collectives") == 3
    assert result.stderr.count("collectives of rank 0") == 1
    rows = re.findall(r"^qreduce: (\w+) +(\d+) +(\d+) +(\d+) +([\d.]+)$", result.stderr, re.M)
    *seconds, whole = (float(row[4]) for row in rows)
    assert seconds == sorted(seconds, reverse=True)
    assert 0 < whole == pytest.approx(sum(seconds), abs=2e-5)

    ints = {"Reduce": 5, "Gather": 2, "Gatherv": 1, "Scatter": 9, "Scatterv": 6, "Allgatherv": 6}
    ints |= {"Alltoall": 9, "Alltoallv": 6, "Alltoallw": 6, "Reduce_scatter": 6, "Scan": 7}
    ints |= {"Exscan": 8, "Iallreduce": 9, "Neighbor_allgather": 8}
    doubles = {"Allreduce": 3000, "Allgather": 9000, "Reduce_scatter_block": 9000, "Bcast": 3000}
    wanted = {f"MPI_{name}": (1, 0, 4 * count) for name, count in ints.items()}
    wanted |= {f"MPI_{name}": (1, 1, 8 * count) for name, count in doubles.items()}
    wanted |= {"MPI_Barrier": (2, 0, 0), "all": (20, 4, sum(row[2] for row in wanted.values()))}
    assert {row[0]: tuple(map(int, row[1:4])) for row in rows} == wanted


def test_a_freed_communicator_makes_room_for_another(own_mpi):
    assert own_mpi.report(4, "communicators") == "1200 calls and passed on 0"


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


def test_a_bad_variable_is_named_and_the_job_runs(own_mpi):
    result = own_mpi.launch(2, "sizes", QREDUCE_CODEC="q5")
    assert result.returncode == 0
    assert result.stderr.count("QREDUCE_CODEC") == 1


def test_a_drop_in_for_another_kind_of_mpi_says_so(mpi, own_mpi):
    if "HYDRA" not in run(mpi.mpirun, "--version").stdout:
        pytest.skip("this is the build's kind")
    result = replace(mpi, library=own_mpi.library).launch(2, "sizes")
    assert result.returncode != 0
    assert "was built for Open MPI" in result.stderr
