"""The drop-in, under a program in C++."""

import os
import re
import resource
from dataclasses import replace

import pytest
from harness import must_run, run

# Open MPI's tuned collectives hang where ranks name the same values by different types.
UNTUNED = {"OMPI_MCA_coll": "^tuned,han"}


def taken(report):
    return int(report.split()[0])


@pytest.mark.parametrize("ranks", [2, 3])
def test_it_takes_every_size_but_an_empty_reduction(mpi, ranks):
    assert mpi.report(ranks, "sizes") == "44 calls and passed on 4: 4 where MPI is faster"


@pytest.mark.parametrize("ranks", [2, 3])
def test_random_calls_give_mpis_own_bytes(mpi, ranks):
    assert taken(mpi.report(ranks, "random", **UNTUNED)) > 540


@pytest.mark.parametrize(("ranks", "single_copy"), [(4, "0"), (4, "1"), (10, "Auto")])
def test_so_do_more_ranks_with_and_without_single_copies(own_mpi, ranks, single_copy):
    assert taken(own_mpi.report(ranks, "random", QREDUCE_SINGLE_COPY=single_copy, **UNTUNED)) > 540


def test_calls_that_mpi_tolerates_work(mpi):
    assert mpi.report(3, "tolerated") == "3 calls and passed on 0"


def test_erroneous_calls_get_mpis_error_classes_and_the_job_goes_on(mpi):
    result = mpi.launch(3, "erroneous")
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("and passed on 2: 2 for bad arguments") == 3


def test_a_callback_may_use_a_communicator_that_is_being_freed(mpi):
    assert mpi.report(4, "freeing") == "4 calls and passed on 4: 4 without a daemon's group"


def test_barriers_leave_descriptors_for_reductions(own_mpi):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    try:
        report = own_mpi.report(3, "many-barriers")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert report == "26 calls and passed on 35: 35 without a daemon's group"


@pytest.mark.parametrize("ranks", [2, 3])
def test_gpu_memory_alone_and_beside_host_memory(own_mpi, ranks):
    assert taken(own_mpi.report(ranks, "gpu-memory")) == 132


def test_short_random_calls_on_gpu_memory(own_mpi):
    assert taken(own_mpi.report(3, "gpu-random")) > 500


def test_a_gpu_may_be_reset_between_calls_and_before_finalize(own_mpi):
    assert own_mpi.report(2, "gpu-reset").startswith("8 calls")


def test_eight_ranks_sum_in_rank_order_on_any_number_of_cores(own_mpi):
    assert own_mpi.report(8, "rank-order") == "1 calls and passed on 0"


def test_a_users_operation_is_taken_if_it_commutes_and_is_short(mpi):
    assert mpi.report(3, "commuting-operation") == "4 calls and passed on 2: 2 for the operation"


def test_what_it_cannot_do_goes_to_mpi(mpi):
    assert mpi.report(3, "types", "user-operation", "inter-communicator", "mixed-types") == (
        "40 calls and passed on 3: 1 for the operation, 1 for the datatype, "
        "1 on inter-communicators"
    )


def test_it_takes_contiguous_types_and_those_that_permute(mpi):
    assert mpi.report(3, "contiguous-types") == "6 calls and passed on 0"


def test_the_report_counts_every_collective_with_its_bytes_and_time(mpi):
    result = mpi.launch(3, "other-collectives", "with-fortran")
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("took 15 calls and passed on 5: 5 of other collectives") == 3
    assert result.stderr.count("collectives of rank 0") == 1
    rows = re.findall(r"^qreduce: (\w+) +(\d+) +(\d+) +(\d+) +([\d.]+)$", result.stderr, re.M)
    *seconds, whole = (float(row[4]) for row in rows)
    assert seconds == sorted(seconds, reverse=True)
    assert 0 < whole == pytest.approx(sum(seconds), abs=2e-5)

    ints = {"Reduce": 5, "Gather": 2, "Gatherv": 1, "Scatter": 9, "Scatterv": 6, "Allgatherv": 6}
    ints |= {"Alltoall": 9, "Alltoallv": 6, "Alltoallw": 6, "Reduce_scatter": 6, "Scan": 7}
    ints |= {"Exscan": 8, "Iallreduce": 9, "Neighbor_allgather": 8}
    doubles = {"Allreduce": 3000, "Allgather": 9000, "Reduce_scatter_block": 9000, "Bcast": 3000}
    passed = {"Alltoallw", "Scan", "Exscan", "Iallreduce", "Neighbor_allgather"}
    wanted = {f"MPI_{name}": (1, name not in passed, 4 * count) for name, count in ints.items()}
    wanted |= {f"MPI_{name}": (1, 1, 8 * count) for name, count in doubles.items()}
    wanted |= {"MPI_Barrier": (2, 2, 0), "all": (20, 15, sum(row[2] for row in wanted.values()))}
    assert {row[0]: tuple(map(int, row[1:4])) for row in rows} == wanted


def test_the_report_is_whole_though_a_rank_fails_after_finalize(mpi):
    result = mpi.launch(2, "late-failure", OMPI_MCA_odls_base_sigkill_timeout="0")
    assert result.returncode == 3
    assert result.stderr.count("took 1 calls and passed on 0") == 2
    assert result.stderr.count("collectives of rank 0") == 1


def test_a_freed_communicator_makes_room_for_another(own_mpi):
    assert own_mpi.report(4, "communicators") == "1200 calls and passed on 0"


def test_messages_move_while_a_rank_waits(mpi):
    assert mpi.report(3, "progress") == "8 calls and passed on 0"


def test_a_mismatch_reaches_the_error_handler(mpi):
    assert "without a daemon's group" in mpi.report(2, "mismatch")


def test_threads_may_use_their_own_communicators(mpi):
    assert mpi.report(3, "threads").startswith("354 calls")


def test_large_counts(mpi):
    report = mpi.report(2, "large-counts")
    if report == "0 calls and passed on 0":
        pytest.skip("this MPI has no large-count forms")
    assert report == "4 calls and passed on 0"


def test_a_sessions_communicator_outlives_finalize(mpi):
    report = mpi.report(3, "session")
    if report == "0 calls and passed on 0":
        pytest.skip("this MPI has no sessions")
    assert report in ("9 calls and passed on 0", "8 calls and passed on 1: 1 for the operation")


def test_without_a_daemon_the_job_runs_with_one_warning(mpi, tmp_path):
    variables = {"LD_PRELOAD": str(mpi.library), "QREDUCE_RUNTIME_DIR": str(tmp_path)}
    result = must_run(mpi.mpirun, "-np", 2, mpi.program, "sizes", env=os.environ | variables)
    assert result.stderr.count("qreduce: warning") == 1
    assert str(tmp_path) in result.stderr


def test_a_bad_variable_is_named_and_the_job_runs(own_mpi):
    result = own_mpi.launch(2, "sizes", QREDUCE_CODEC="q5")
    assert result.returncode == 0
    assert result.stderr.count("QREDUCE_CODEC") == 1


def test_a_codec_that_never_applies_says_so_once_and_the_report_counts_its_calls(own_mpi):
    unused = own_mpi.launch(2, "sizes", QREDUCE_CODEC="q3")
    assert unused.returncode == 0
    assert unused.stderr.count("warning") == unused.stderr.count("QREDUCE_CODEC_MIN_BYTES") == 1
    assert unused.stderr.count("quantized 0 calls") == 2
    assert "no effect" in own_mpi.launch(2, "sizes", QREDUCE_CODEC_MIN_BYTES="0").stderr

    forced = own_mpi.launch(2, "lossy", QREDUCE_CODEC="q8", QREDUCE_CODEC_MIN_BYTES="16384")
    assert forced.returncode == 0, forced.stderr
    assert forced.stderr.count("quantized 2 calls") == 2
    assert "warning" not in forced.stderr


def test_a_drop_in_for_another_kind_of_mpi_says_so(mpi, own_mpi):
    if "HYDRA" not in run(mpi.mpirun, "--version").stdout:
        pytest.skip("this is the build's kind")
    result = replace(mpi, library=own_mpi.library).launch(2, "sizes")
    assert result.returncode != 0
    assert "was built for Open MPI" in result.stderr
