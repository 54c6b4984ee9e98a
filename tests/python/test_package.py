"""Runs the cases in each_rank/, and the jobs that end badly. $QREDUCE_BACKEND names the device."""

import os
import re
import signal
from pathlib import Path

import pytest
from harness import BIN, LIB, run
from ranks import expect_success, require, run_ranks

HERE = Path(__file__).parent
PYTEST = ("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "--noconftest")
ON_GPU = os.environ.get("QREDUCE_BACKEND", "cpu") != "cpu"


@pytest.fixture(autouse=True)
def device(daemon, monkeypatch):
    if ON_GPU and "reaches" not in run(BIN / "qreduce", "topology").stdout:
        pytest.skip("there is no GPU")
    require("numpy", "pytest", "torch")
    monkeypatch.delenv("QREDUCE_BACKEND", raising=False)
    monkeypatch.setenv("TEST_DEVICE", "cuda" if ON_GPU else "cpu")


@pytest.mark.parametrize(
    ("name", "world"), [("arrays", 3), ("tensors", 2), ("distributed", 3), ("training", 2)]
)
def test_cases(name, world):
    if name == "training":
        require("transformers", "accelerate")
    expect_success(run_ranks(world, *PYTEST, HERE / f"each_rank/{name}_cases.py"))


def test_a_killed_rank_is_named_within_a_second(tmp_path):
    if "CUDA_MPS_PIPE_DIRECTORY" in os.environ:
        pytest.skip("not under MPS")
    *survivors, killed = run_ranks(3, HERE / "each_rank/jobs.py", "killed", tmp_path)
    expect_success(survivors)
    assert killed[0] == -signal.SIGKILL


def test_a_job_on_nccl_runs_through_the_drop_in():
    if not ON_GPU:
        pytest.skip("it needs a GPU")
    preload = f"{LIB / 'libqreduce_nccl.so'}:{os.environ.get('LD_PRELOAD', '')}"
    variables = {"LD_PRELOAD": preload, "QREDUCE_NCCL_REPORT": "1", "NCCL_MAX_CTAS": "8"}
    variables |= {"QREDUCE_MAX_BLOCKS": "16", "QREDUCE_TIMEOUT_MS": "60000"}
    results = run_ranks(2, HERE / "each_rank/jobs.py", "on_nccl", each=lambda _: variables)
    expect_success(results)
    for _, output in results:
        assert int(re.search(r"took (\d+) calls", output)[1]) >= 24


def test_a_group_that_spans_nodes_goes_to_the_other_library(tmp_path, start_daemon):
    start_daemon("--runtime-dir", tmp_path / "other")
    elsewhere = {"QREDUCE_RUNTIME_DIR": str(tmp_path / "other")}
    job = (HERE / "each_rank/jobs.py", "two_nodes")
    expect_success(run_ranks(3, *job, each=lambda rank: elsewhere if rank == 2 else {}))


def test_a_job_may_start_over_and_exit_with_a_call_under_way():
    expect_success(run_ranks(2, HERE / "each_rank/jobs.py", "again"))


def test_all_ranks_learn_that_one_has_no_daemon(tmp_path):
    nowhere = {"QREDUCE_RUNTIME_DIR": str(tmp_path)}
    job = (HERE / "each_rank/jobs.py", "no_daemon")
    expect_success(run_ranks(2, *job, each=lambda rank: nowhere if rank == 1 else {}))
