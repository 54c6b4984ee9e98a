"""A release's own library and daemon, beside today's. Each pairing is exact, or refused at once.

$QREDUCE_RELEASE_BUILDS names a folder for the releases' builds, which take minutes and are kept.
"""

import os
import time
from pathlib import Path

import pytest
from harness import BIN, ROOT, must_run, run

COMMITS = sorted(file.parent.name for file in Path(__file__).parent.glob("*/tuning.toml"))
BACKEND = os.environ.get("QREDUCE_BACKEND", "cpu")
FORMS = "all-reduce,reduce-scatter,all-gather,broadcast,reduce,all-to-all,split-k,norm"
QUICK = ("-b", "1K", "-e", "4M", "-f", 16, "-n", 2, "-w", 0, "-r", 1, "--no-peers")


@pytest.fixture(scope="module", params=COMMITS)
def release(request):
    """The folder with its bin and lib."""
    if "QREDUCE_RELEASE_BUILDS" not in os.environ:
        pytest.skip("set QREDUCE_RELEASE_BUILDS")
    source = Path(os.environ["QREDUCE_RELEASE_BUILDS"], request.param).resolve()
    if not (source / "build/bin/qreduce").exists():
        source.mkdir(parents=True, exist_ok=True)
        must_run("git", "-C", ROOT, "archive", "--output", source / "source.tar", request.param)
        must_run("tar", "-xf", "source.tar", cwd=source)
        parts = (f"-DQREDUCE_{kind.upper()}={kind == BACKEND}" for kind in ("cuda", "hip"))
        must_run("cmake", "--preset", "default", "-DQREDUCE_TESTS=OFF", *parts, cwd=source)
        must_run("cmake", "--build", "build", cwd=source, timeout=7200)
    return source / "build"


def job(daemon_bin, libraries, *flags):
    """Today's benchmark, which checks every result. A rank's library is a release's, or None."""
    words = []
    for release in libraries:
        # The GPU's driver may be on that path.
        folders = [release and str(release / "lib"), os.environ.get("LD_LIBRARY_PATH")]
        path = "LD_LIBRARY_PATH=" + ":".join(filter(None, folders))
        bench = (BIN / "qreduce-bench", "--backend", BACKEND, *QUICK, *flags)
        words += [":", "-np", 1, "env", path, *bench]
    return run(daemon_bin / "qreduce", "run", "--", "mpirun", *words[1:])


@pytest.mark.parametrize("executor", ["inline", "daemon"])
@pytest.mark.parametrize(
    "flags",
    [("--form", FORMS, "--memory", "both"), ("--codec", "q8,q4", "--link", "host")],
    ids=["exact", "codecs"],
)
def test_its_library_works_with_todays_daemon(release, executor, flags):
    result = job(BIN, [release] * 2, "--executor", executor, *flags)
    assert result.returncode == 0, result.stderr
    assert "# wrong values: 0" in result.stdout


def refusal(daemon_bin, libraries):
    start = time.monotonic()
    result = job(daemon_bin, libraries)
    assert result.returncode != 0
    # The join's deadline is ten minutes.
    assert time.monotonic() - start < 60
    assert result.stderr.count("QR_VERSION_MISMATCH") == len(libraries), result.stderr
    return result.stderr


@pytest.mark.parametrize("old_rank", [0, 2])
def test_every_rank_of_a_group_that_mixes_it_with_todays_is_refused(release, old_rank):
    libraries = [release if rank == old_rank else None for rank in range(3)]
    assert f"rank {old_rank}'s library speaks protocol version 1" in refusal(BIN, libraries)


def test_its_daemon_refuses_todays_library(release):
    assert "upgrade the older of the two" in refusal(release / "bin", [None] * 2)
