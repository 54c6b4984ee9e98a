"""What the tests in Python share. They run from a checkout that is built, or from a bundle."""

import os
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("QREDUCE_BUILD", ROOT if (ROOT / "bin").exists() else ROOT / "build"))
BIN = BUILD / "bin"
LIB = BUILD / "lib"

# Open MPI's settings for containers and small machines, as in deploy/launch.
os.environ |= {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
}


def run(*command, timeout=300, **options):
    words = [str(word) for word in command]
    return subprocess.run(
        words, capture_output=True, text=True, timeout=timeout, check=False, **options
    )


def must_run(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-8000:]
    return result


def launch(ranks, program, *arguments):
    return run(ROOT / "deploy/launch", BIN, ranks, program, *arguments)


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
