"""The `mpi` fixture: the build's MPI, and those whose prefixes $QREDUCE_OTHER_MPIS lists."""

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
        preload = ("--mpi",) if self.library == Mpi.library else ("--preload", self.library)
        job = (self.mpirun, "-np", ranks, self.program, *checks)
        variables = os.environ | variables | {"QREDUCE_MPI_REPORT": "1"}
        return run(BIN / "qreduce", "run", *preload, "--", *job, env=variables)

    def report(self, ranks, *checks, **variables):
        """What all ranks say after "took"."""
        result = self.launch(ranks, *checks, **variables)
        if result.returncode == 77:
            pytest.skip("there is no NVIDIA GPU")
        assert result.returncode == 0, result.stderr
        assert "warning" not in result.stderr
        reports = re.findall(r"qreduce: rank \d+ took (.*)", result.stderr)
        assert len(reports) == ranks
        assert len(set(reports)) == 1
        return reports[0]


@pytest.fixture(scope="session", params=["", *OTHERS], ids=lambda path: Path(path).name or "own")
def mpi(request, tmp_path_factory):
    if not request.param:
        return Mpi()
    tools, folder = Path(request.param).resolve() / "bin", tmp_path_factory.mktemp("mpi")
    # conda-forge's wrappers name a compiler of their own.
    variables = os.environ | {"OMPI_CXX": "g++", "MPICH_CXX": "g++"}
    settings = (f"-Dqreduce_DIR={BUILD}", f"-DMPI_CXX_COMPILER={tools}/mpicxx")
    must_run("cmake", "-GNinja", "-S", ROOT / "client/mpi", "-B", folder, *settings, env=variables)
    must_run("cmake", "--build", folder, env=variables)
    sources = Path(__file__).parent.glob("*.cc")
    flags = ("-std=c++20", f"-Wl,-rpath,{tools.parent}/lib")
    must_run(tools / "mpicxx", *flags, *sources, "-o", folder / "a.out", env=variables)
    return Mpi(tools / "mpirun", folder / "a.out", folder / "libqreduce_mpi.so")


@pytest.fixture(scope="session")
def own_mpi():
    return Mpi()
