"""Runs the cases in each_rank/, and the jobs that end badly. $QREDUCE_BACKEND names the device."""

import os
import re
import signal
from pathlib import Path

import pytest
from harness import BIN, LIB, ROOT, must_run, run
from ranks import PYTHON, SETTINGS, expect_success, free_port, require, run_ranks

HERE = Path(__file__).parent
PYTEST = ("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "--noconftest")
PYTEST += ("-p", "no:logging")
ON_GPU = os.environ.get("QREDUCE_BACKEND", "cpu") != "cpu"


@pytest.fixture(autouse=True)
def device(daemon, monkeypatch):
    if ON_GPU and "reaches" not in run(BIN / "qreduce", "topology").stdout:
        pytest.skip("there is no GPU")
    require("numpy", "pytest", "torch")
    monkeypatch.delenv("QREDUCE_BACKEND", raising=False)
    monkeypatch.setenv("TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES", "1")
    monkeypatch.setenv("TEST_DEVICE", "cuda" if ON_GPU else "cpu")


@pytest.mark.parametrize(
    ("name", "world"),
    [
        ("arrays", 3),
        ("tensors", 2),
        ("distributed", 3),
        ("arguments", 3),
        ("contract", 3),
        ("training", 2),
        ("memory", 2),
        ("messages", 3),
        ("experts", 3),
    ],
)
def test_cases(name, world):
    if name == "training":
        require("transformers", "accelerate")
    expect_success(run_ranks(world, *PYTEST, HERE / f"each_rank/{name}_cases.py"))


def test_the_example_trains_and_serves_a_mixture():
    results = run_ranks(2, ROOT / "client/examples/mixture.py")
    expect_success(results)
    losses = re.findall(r"loss (\S+); in one process (\S+)", results[0][1])
    assert [float(own) for own, _ in losses] == pytest.approx(
        [float(one) for _, one in losses], rel=1e-3
    )
    assert float(losses[-1][0]) < float(losses[0][0]) / 2


@pytest.mark.parametrize("backend", ["qreduce", "nccl"])
def test_a_trainer_sends_weights_to_a_server_on_its_card(backend, monkeypatch):
    if not ON_GPU:
        pytest.skip("it needs a GPU")
    monkeypatch.delenv("NCCL_MULTI_RANK_GPU_ENABLE", raising=False)
    preload = str(LIB / "libqreduce_nccl.so") if backend == "nccl" else ""
    variables = {"TEST_BACKEND": backend, "LD_PRELOAD": preload, "CUDA_VISIBLE_DEVICES": "0"}
    expect_success(
        run_ranks(2, HERE / "each_rank/jobs.py", "weights_to_a_server", each=lambda _: variables)
    )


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
    variables = {"LD_PRELOAD": preload, "QREDUCE_NCCL_REPORT": "1"}
    variables |= {"QREDUCE_MAX_BLOCKS": "16", "QREDUCE_TIMEOUT_MS": "60000"}
    results = run_ranks(2, HERE / "each_rank/jobs.py", "on_nccl", each=lambda _: variables)
    expect_success(results)
    for _, output in results:
        assert int(re.search(r"took (\d+) calls", output)[1]) >= 24


@pytest.mark.parametrize("taker", [None, 1])
def test_nccl_gets_the_calls_past_the_plans_size_unless_a_rank_takes_all(taker):
    if not ON_GPU:
        pytest.skip("it needs a GPU")
    common = {"QREDUCE_MAX_BLOCKS": "4", "QREDUCE_EXECUTOR": "inline"}

    def variables(rank):
        return common | {"QREDUCE_TORCH_TAKE_ALL": str(int(rank == taker))}

    job = (HERE / "each_rank/jobs.py", "split_with_nccl", str(taker))
    expect_success(run_ranks(2, *job, each=variables))


def test_a_tensor_may_be_made_in_a_capture_by_cudas_own_allocator():
    if not ON_GPU:
        pytest.skip("it needs a GPU")
    variables = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync", "QREDUCE_EXECUTOR": "inline"}
    expect_success(run_ranks(2, HERE / "each_rank/jobs.py", "captured", each=lambda _: variables))


def test_a_group_that_spans_nodes_goes_to_the_other_library(tmp_path, start_daemon):
    start_daemon("--runtime-dir", tmp_path / "other")
    elsewhere = {"QREDUCE_RUNTIME_DIR": str(tmp_path / "other")}
    job = (HERE / "each_rank/jobs.py", "two_nodes")
    expect_success(run_ranks(3, *job, each=lambda rank: elsewhere if rank == 2 else {}))


def test_the_backend_gives_a_codec_the_last_dimension_and_gathers_exactly():
    variables = {"QREDUCE_CODEC": "q4", "QREDUCE_CODEC_MIN_BYTES": "0"}
    job = (HERE / "each_rank/jobs.py", "with_codec")
    expect_success(run_ranks(2, *job, each=lambda _: variables))


def test_a_job_may_start_over_and_exit_with_a_call_under_way():
    expect_success(run_ranks(2, HERE / "each_rank/jobs.py", "again"))


def test_a_job_goes_on_after_torchrun_restarts_it(tmp_path):
    torchrun = ("-m", "torch.distributed.run", "--nproc-per-node", 2, "--max-restarts", 1)
    place = ("--master-addr", "127.0.0.1", "--master-port", free_port())
    job = (HERE / "each_rank/jobs.py", "restarted", tmp_path)
    must_run(PYTHON, *torchrun, *place, *job, env=os.environ | SETTINGS)
    assert len(list(tmp_path.glob("done?"))) == 2


def test_a_group_forms_whatever_earlier_attempts_left_in_the_store():
    expect_success(run_ranks(2, HERE / "each_rank/jobs.py", "out_of_step"))


def test_a_failure_leaves_dumps_that_pytorchs_analyzer_reads(tmp_path):
    require("tabulate")
    (dumps := tmp_path / "dumps").mkdir()
    settings = {"TORCH_FR_BUFFER_SIZE": "100", "TORCH_NCCL_DUMP_ON_TIMEOUT": "1"}
    settings["TORCH_FR_DUMP_TEMP_FILE"] = str(dumps / "trace_")
    results = run_ranks(2, HERE / "each_rank/jobs.py", "dumped", dumps, each=lambda _: settings)
    expect_success(results)
    assert re.search(r"sequence number: 3\b.*SIZE_OR_SYNTAX_MISMATCH", results[0][1], re.DOTALL)


def test_pytorchs_own_tests_pass_where_gloo_passes_them():
    if ON_GPU:
        pytest.skip("on GPUs they need one for each rank")
    require("expecttest")
    suite = (HERE / "pytorch_suite.py", "--quick")
    must_run(PYTHON, *suite, env=os.environ | SETTINGS, timeout=1800)


@pytest.mark.parametrize("drop_in", [None, "mpi", "nccl"])
def test_pytorch_may_load_after_qreduce(drop_in):
    """conda's PyTorch needs a newer libstdc++ than the system has."""
    preload = LIB / f"libqreduce_{drop_in}.so" if drop_in else ""
    if preload and not preload.exists():
        pytest.skip("it was not built")
    script = "import qreduce; import qreduce.torch, torch; print(int(torch.ones(3).sum()))"
    variables = os.environ | SETTINGS | {"LD_PRELOAD": str(preload)}
    assert must_run(PYTHON, "-c", script, env=variables).stdout == "3\n"


def test_all_ranks_learn_that_one_has_no_daemon(tmp_path):
    nowhere = {"QREDUCE_RUNTIME_DIR": str(tmp_path)}
    job = (HERE / "each_rank/jobs.py", "no_daemon")
    expect_success(run_ranks(2, *job, each=lambda rank: nowhere if rank == 1 else {}))
