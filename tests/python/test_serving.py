"""The plug-ins for inference engines."""

from pathlib import Path

import pytest
from ranks import expect_success, require, run_ranks

pytestmark = pytest.mark.usefixtures("daemon")
JOB = Path(__file__).parent / "each_rank/vllm_job.py"
ON = {"QREDUCE_SERVE": "1", "QREDUCE_CODEC": "q8", "QREDUCE_CODEC_MIN_BYTES": "0"}


@pytest.mark.parametrize(
    ("case", "variables", "said"),
    [
        ("serves", ON, "takes all-reduce"),
        ("loses_a_worker", ON, "takes all-reduce"),
        ("leaves_all", {}, None),
        ("leaves_all", ON | {"QREDUCE_RUNTIME_DIR": "/nonexistent"}, "vLLM keeps the collectives"),
        ("does_not_fit", ON, "does not fit this vLLM"),
    ],
)
def test_vllm(case, variables, said):
    require("pytest", "torch")
    results = run_ranks(2, JOB, case, each=lambda _: variables | {"TEST_DEVICE": "cpu"})
    expect_success(results)
    lines = [line for line in results[0][1].splitlines() if "vllm.qreduce" in line]
    assert [said in line for line in lines] == ([True] if said else [])
