"""The drop-in, under a program in Fortran, with each of MPI's three bindings."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from harness import must_run

BINDINGS = {"mpif.h": 77, "mpi": 90, "mpi_f08": 8}


@pytest.fixture(scope="module", params=BINDINGS)
def fortran(request, mpi, tmp_path_factory):
    wrapper = shutil.which(Path(mpi.mpirun).with_name("mpifort"))
    if wrapper is None:
        pytest.skip("this MPI has no mpifort")
    # A module can be read only by the compiler that wrote it, which may lie beside the wrapper.
    compiler = shutil.which("gfortran", path=Path(wrapper).parent) or "gfortran"
    folder = tmp_path_factory.mktemp("fortran")
    must_run(
        wrapper,
        f"-DBINDING={BINDINGS[request.param]}",
        # Without an interface, a buffer's type differs from call to call.
        "-fallow-argument-mismatch",
        f"-Wl,-rpath,{Path(wrapper).parents[1]}/lib",
        Path(__file__).with_name("program.F90"),
        cwd=folder,
        env=os.environ | {"OMPI_FC": compiler, "MPICH_FC": compiler},
    )
    return replace(mpi, program=folder / "a.out")


def test_it_takes_fortrans_types(fortran):
    assert fortran.report(3, "types") == "7 calls and passed on 0"


def test_each_kind_of_argument_reaches_qreduce_or_mpi(fortran):
    assert fortran.report(3, "others") == "3 calls and passed on 3: 3 of other collectives"


def test_it_takes_the_rooted_calls_on_a_communicator_that_is_then_freed(fortran):
    assert fortran.report(3, "rooted") == "6 calls and passed on 0"


def test_a_failure_is_returned_with_its_cause(fortran):
    assert fortran.report(2, "mismatch") == "0 calls and passed on 0"


def test_a_job_may_mix_fortran_and_c(fortran, mpi):
    result = fortran.launch(1, "with-c", ":", "-np", 2, mpi.program, "with-fortran")
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("took 5 calls and passed on 0") == 3
