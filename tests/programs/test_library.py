import re
import shutil

import pytest
from harness import BUILD, ROOT, must_run, run

LIBRARY = BUILD / "lib/libqreduce.so"


def symbols(library, *flags):
    lines = run("nm", "--dynamic", *flags, library).stdout.splitlines()
    return {line.split()[-1].split("@")[0] for line in lines}


def test_it_exports_the_headers_functions_and_nothing_else():
    header = (ROOT / "client/include/qreduce.h").read_text()
    assert symbols(LIBRARY, "--defined-only") == set(re.findall(r"QR_API [^(]*(qr_\w+)\(", header))


@pytest.mark.parametrize("pattern", ["lib/libqreduce*.so", "python/qreduce/*.so"])
def test_what_a_process_loads_needs_no_cpp_library_of_the_system(pattern):
    """It would keep the process from loading a newer libstdc++ later."""
    allowed = {"ld", "libc", "libm", "libgcc_s", "libqreduce", "libcuda", "libmpi"}
    for library in BUILD.glob(pattern):
        needed = re.findall(r"NEEDED\s+([\w+]+)", run("objdump", "-p", library).stdout)
        assert "libc" in needed
        assert set(needed) <= allowed, library


def test_it_cannot_exit_or_install_a_signal_handler():
    imported = symbols(LIBRARY, "--undefined-only")
    assert "connect" in imported
    assert not imported & {"exit", "_exit", "signal", "sigaction"}


def test_a_default_build_has_machine_code_for_current_gpus(tmp_path):
    if not shutil.which("nvcc") or "compute_120" not in run("nvcc", "--list-gpu-arch").stdout:
        pytest.skip("this needs CUDA 12.8")
    only_cuda = (f"-DQREDUCE_{part}=OFF" for part in ("HIP", "MPI", "PYTHON", "TESTS"))
    must_run("env", "-u", "CUDAARCHS", "cmake", "-S", ROOT, "-B", tmp_path, "-GNinja", *only_cuda)
    built = set(re.findall(r"\bsm_\d+", (tmp_path / "compile_commands.json").read_text()))
    assert built >= {"sm_80", "sm_90", "sm_100", "sm_120"}
