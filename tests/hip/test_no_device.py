import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

BIN = Path(os.environ["QREDUCE_BUILD"]) / "bin"
RUNTIME = Path(os.environ["QREDUCE_ROCM"]) / "lib/libamdhip64.so"
# conda-forge's runtime needs its own, newer libstdc++.
LIBSTDCPP = Path(os.environ["QREDUCE_ROCM"]) / "lib/libstdc++.so.6"

pytestmark = pytest.mark.skipif(Path("/dev/kfd").exists(), reason="this machine has an AMD GPU")

JOIN = """
import ctypes, sys
ctypes.CDLL(sys.argv[1])
library, comm = ctypes.CDLL(sys.argv[2]), ctypes.c_void_p()
library.qr_last_error.restype = ctypes.c_char_p
print(library.qr_comm_join(b"g", 0, 1, None, ctypes.byref(comm)), library.qr_last_error())
print(*{line.split()[-1] for line in open("/proc/self/maps") if "libamdhip64" in line})
"""


def run(*command, **variables):
    preload = {"LD_PRELOAD": str(LIBSTDCPP)} if LIBSTDCPP.exists() else {}
    environment = os.environ | preload | variables
    words = [BIN / "qreduce", "run", "--", *command]
    return subprocess.run(words, env=environment, capture_output=True, text=True, check=True)


def join_with_hip_loaded(backend, runtime=RUNTIME):
    libraries = (runtime, BIN / "../lib/libqreduce.so")
    return run(sys.executable, "-c", JOIN, *libraries, QREDUCE_BACKEND=backend, QREDUCE_LOG="info")


def test_the_plug_in_loads_and_finds_no_device():
    backends = json.loads(run(BIN / "qreduce", "topology", "--json").stdout)["backends"]
    assert "finds no device" in {each["name"]: each["problem"] for each in backends}["hip"]


def test_auto_moves_on():
    assert "cpu back end" in join_with_hip_loaded("auto").stderr


def test_asking_for_hip_is_a_clear_error():
    assert join_with_hip_loaded("hip").stdout.startswith("2 b'the hip back end finds no device")


def test_it_takes_the_runtime_that_the_process_has(tmp_path):
    """As in PyTorch's wheel, which has it in another folder and under another name."""
    own = Path(shutil.copy(RUNTIME, tmp_path))
    for change in (("--set-soname", own.name), ("--set-rpath", RUNTIME.parent)):
        subprocess.run(["patchelf", *change, own], check=True)
    answer, loaded = join_with_hip_loaded("hip", own).stdout.splitlines()
    assert "finds no device" in answer
    assert loaded == str(own)
