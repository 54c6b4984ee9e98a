"""The plug-ins for inference engines, with stand-ins and with whichever engines are installed."""

import os
from pathlib import Path

import pytest
from harness import BIN, run
from ranks import expect_success, require, run_ranks

JOBS = Path(__file__).parent / "each_rank"
ON_GPU = os.environ.get("QREDUCE_BACKEND", "cpu") != "cpu"
ON = {"QREDUCE_SERVE": "1", "QREDUCE_CODEC": "q8", "QREDUCE_CODEC_MIN_BYTES": "0"}
INVARIANT = {"VLLM_BATCH_INVARIANT": "1", "SGLANG_ENABLE_DETERMINISTIC_INFERENCE": "1"}
SERVING = "serves_collectives serves_experts serves_a_pipeline fuses_norms quantizes_prefill"
OWN_CASES = {"vllm": "fuses_fp8 keys_the_cache", "sglang": ""}


def run_job(engine, classes, cases, variables):
    """Gives the lines that the plug-in logged on rank 0."""
    if ON_GPU and "reaches" not in run(BIN / "qreduce", "topology").stdout:
        pytest.skip("there is no GPU")
    require("pytest", "torch", *([engine] if classes == "real" else []))
    variables = variables | {"TEST_DEVICE": "cuda" if ON_GPU else "cpu"}
    # A send that waits must not share a hardware queue with the receive.
    variables |= {"CUDA_DEVICE_MAX_CONNECTIONS": "32", "NCCL_MULTI_RANK_GPU_ENABLE": "1"}
    if ON_GPU:
        variables |= {"QREDUCE_EXECUTOR": "inline"}
    else:
        variables |= {"VLLM_TARGET_DEVICE": "cpu", "SGLANG_USE_CPU_ENGINE": "1"}
    job = JOBS / f"{engine}_job.py"
    results = run_ranks(2, job, classes, *cases.split(), each=lambda _: variables)
    expect_success(results)
    return [line for line in results[0][1].splitlines() if " qreduce: " in line]


@pytest.mark.parametrize("engine", OWN_CASES)
@pytest.mark.parametrize("classes", ["stand-in", "real"])
def test_serves_until_a_worker_dies(daemon, engine, classes):
    compiles = "compiles" * (classes == "real")
    cases = f"{SERVING} {OWN_CASES[engine]} {compiles} loses_a_worker"
    lines = [line for line in run_job(engine, classes, cases, ON) if " tp:" in line]
    assert len(lines) == 1
    assert "takes all-reduce" in lines[0]
    assert "q8 for prefill" in lines[0]


@pytest.mark.parametrize(
    ("engine", "case", "variables", "said"),
    [
        *((engine, "is_invariant", ON | INVARIANT, "q8 is off") for engine in OWN_CASES),
        *((engine, "leaves_all", {}, None) for engine in OWN_CASES),
        *((engine, "does_not_fit", ON, "does not fit this") for engine in OWN_CASES),
        # The plug-ins share the code for these.
        ("vllm", "quantizes_decoding", ON | {"QREDUCE_SERVE_LOSSY": "all"}, "q8 for all"),
        ("vllm", "leaves_all", ON | {"QREDUCE_RUNTIME_DIR": "/nonexistent"}, "keeps the calls"),
        ("vllm", "lacks_a_device", ON | {"QREDUCE_TIMEOUT_MS": "500"}, "rank 1: its GPU is lost"),
        ("vllm", "loses_a_worker_at_the_start", ON, None),
        ("sglang", "leaves_all", ON | {"QREDUCE_SERVE_LOSSY": "decode"}, "must be prefill or all"),
    ],
)
def test_says_once_what_it_does(daemon, engine, case, variables, said):
    lines = run_job(engine, "stand-in", case, variables)
    assert [said in line for line in lines] == ([True] if said else [])
