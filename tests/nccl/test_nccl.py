import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from harness import BIN, BUILD, LIB, ROOT, must_run, run

ON_HOST = BIN / "nccl-program-on-host"
DROP_IN = LIB / "libqreduce_nccl.so"
STAND_IN = BUILD / "tests/nccl/libnccl.so.2"
SHARED = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_MAX_CTAS": "8"}
needs_stand_in = pytest.mark.skipif(not ON_HOST.exists(), reason="a bundle has no stand-in")


def counts(ranks, program, *checks, **variables):
    """The calls that each process took and passed on, with the most first."""
    variables = os.environ | variables | {"QREDUCE_NCCL_REPORT": "1", "QREDUCE_TIMEOUT_MS": "60000"}
    job = ("mpirun", "-np", ranks, program, *checks)
    result = run(BIN / "qreduce", "run", "--nccl", "--", *job, env=variables, timeout=90)
    if result.returncode == 77:
        pytest.skip("there is no NVIDIA GPU")
    assert result.returncode == 0, result.stderr
    assert "qreduce: warning" not in result.stderr
    found = re.findall(r"took (\d+) calls and passed on (\d+)", result.stderr)
    return sorted(((int(taken), int(passed)) for taken, passed in found), reverse=True)


COUNTS = {
    "collectives": [(9, 0)] * 3,
    "rooted": [(6, 0)] * 3,
    "messages": [(6, 0), (5, 0), (5, 0)],
    "groups": [(4, 1)] * 3,
    "split": [(6, 0), (6, 0), (3, 0)],
    "non-blocking": [(6, 0), (6, 0), (3, 0)],
    "abort": [(1, 0)] * 2,
    "ending": [(3, 0)] * 3,
    "shrink": [(3, 0)] * 2,
    "revoke": [(3, 0)] * 2,
    "operations": [(60, 0)] * 3,
    "by-handle": [(1, 0)] * 3,
    "threads": [(2, 0)],
    "other-node": [(0, 1)],
}


@needs_stand_in
@pytest.mark.parametrize(("check", "expected"), COUNTS.items())
def test_beside_a_stand_in(check, expected):
    ranks = 3 if len(expected) > 1 else 1
    assert counts(ranks, ON_HOST, check, QREDUCE_BACKEND="cpu") == expected


@needs_stand_in
@pytest.mark.parametrize("check", ["collectives", "rooted", "messages", "split"])
def test_ranks_that_nccl_refuses_are_served_alone(check):
    variables = {"QREDUCE_BACKEND": "cpu", "STAND_IN_REFUSES": "1"}
    assert counts(3, ON_HOST, check, "refused-call", **variables) == COUNTS[check]


def test_ranks_that_nccl_refuses_are_served_alone_on_a_gpu():
    checks, refusing = ("rooted", "messages", "split"), {"NCCL_MULTI_RANK_GPU_ENABLE": "0"}
    found = counts(3, BIN / "qreduce-nccl-program", *checks, **SHARED, **refusing)
    assert [passed for _, passed in found] == [0] * 3


ON_GPU = {check: found for check, found in COUNTS.items() if len(found) > 1} | {
    "shrink": [(4, 0)] * 2,
    "revoke": [(4, 0)] * 2,
    "streams": [(2, 0)] * 3,
    "one-thread": [(3000, 0)],
    "capture": [(1, 0)] * 3,
}


@pytest.mark.parametrize(("check", "expected"), ON_GPU.items())
def test_beside_nccl_on_a_gpu(check, expected):
    ranks = 3 if len(expected) > 1 else 1
    found = counts(ranks, BIN / "qreduce-nccl-program", check, QREDUCE_MAX_BLOCKS="16", **SHARED)
    # The daemon executor leaves a capture to NCCL.
    assert found == expected or (check, found) == ("capture", [(0, 1)] * 3)


@needs_stand_in
def test_windows_that_cannot_be_shared_are_staged_with_one_warning():
    job = ("mpirun", "-np", 3, ON_HOST, "windows")
    variables = os.environ | {"QREDUCE_BACKEND": "cpu"}
    result = must_run(BIN / "qreduce", "run", "--nccl", "--", *job, env=variables)
    assert result.stderr.count("warning") == result.stderr.count("through staging") == 1


def test_windows_are_group_buffers_on_a_gpu():
    """Memory that the drop-in could not share would give a warning."""
    shared = SHARED | {"QREDUCE_EXECUTOR": "inline", "QREDUCE_MAX_BLOCKS": "16"}
    assert counts(2, BIN / "qreduce-nccl-program", "windows", **shared) == [(2, 0)] * 2


@needs_stand_in
@pytest.mark.parametrize(
    ("variables", "blocks"),
    [
        ({}, 9),
        ({"NCCL_MAX_CTAS": "11"}, 11),
        ({"NCCL_MAX_CTAS": "11", "QREDUCE_MAX_BLOCKS": "13"}, 13),
    ],
)
def test_the_least_max_ctas_limits_the_blocks_of_simulated_gpus(variables, blocks):
    variables = os.environ | variables | {"SHOW_GROUPS": str(BIN / "qreduce")}
    job = ("mpirun", "-np", 3, "-x", f"LD_PRELOAD={DROP_IN}", ON_HOST, "max-ctas")
    result = must_run(ROOT / "tests/simulator/run", "h100-nvswitch", "--", *job, env=variables)
    plans = [group["plan"] for group in json.loads(result.stdout)["groups"]]
    assert [plan["blocks"] for plan in plans if plan["backend"] == "cuda"] == [blocks] * 2


@needs_stand_in
@pytest.mark.parametrize(("least", "some"), [("0", True), (str(2**40), False)])
def test_the_report_counts_the_quantized_calls(least, some):
    variables = os.environ | {"QREDUCE_BACKEND": "cpu", "QREDUCE_NCCL_REPORT": "1"}
    variables |= {"QREDUCE_CODEC": "q4", "QREDUCE_CODEC_MIN_BYTES": least}
    job = ("mpirun", "-np", 3, ON_HOST, "collectives")
    result = run(BIN / "qreduce", "run", "--nccl", "--", *job, env=variables)
    assert (int(re.search(r"quantized (\d+) calls", result.stderr)[1]) > 0) == some
    assert some or result.returncode == 0, "the program expects exact results"


@needs_stand_in
def test_a_preloaded_nccl_does_not_hide_it():
    found = counts(3, ON_HOST, "collectives", QREDUCE_BACKEND="cpu", LD_PRELOAD=str(STAND_IN))
    assert found == COUNTS["collectives"]


@needs_stand_in
def test_it_has_every_function_of_the_header():
    """vLLM looks up many that it never calls, and quietly does without NCCL if one is missing."""
    folder = re.search("NCCL_INCLUDE_DIR:PATH=(.*)", (BUILD / "CMakeCache.txt").read_text())[1]
    declared = set(re.findall(r"ncclResult_t +(nccl\w+)\(", Path(folder, "nccl.h").read_text()))
    assert "ncclAllReduce" in declared
    wanted = declared | {"ncclCommSuspend", "ncclCommResume", "ncclCommQueryProperties"}
    assert wanted <= set(must_run("nm", "-D", "--defined-only", DROP_IN).stdout.split())


@needs_stand_in
def test_without_a_daemon_the_job_runs_with_one_warning(tmp_path):
    variables = {"LD_PRELOAD": str(DROP_IN), "QREDUCE_RUNTIME_DIR": str(tmp_path)}
    result = must_run("mpirun", "-np", 1, ON_HOST, *["other-node"] * 2, env=os.environ | variables)
    assert result.stderr.count("running on plain NCCL") == 1


@needs_stand_in
def test_it_can_be_opened_in_place_of_nccl():
    script = f"""if True:
        import ctypes
        nccl, out = ctypes.CDLL("{DROP_IN}"), ctypes.c_int()
        print(nccl.ncclBroadcast(None, ctypes.byref(out), 1, 0, 0, None, None), hex(out.value))"""
    for real, expected in [
        (STAND_IN, "0 0x55"),
        (DROP_IN, "2 0x0"),
        ("missing", "2 0x0"),
    ]:
        variables = os.environ | {"QREDUCE_NCCL_LIBRARY": str(real)}
        result = must_run(sys.executable, "-c", script, env=variables)
        assert result.stdout.strip() == expected
    assert "QREDUCE_NCCL_LIBRARY" in result.stderr


@needs_stand_in
def test_a_second_nccl_keeps_its_calls_and_one_line_says_so(tmp_path):
    shutil.copy(STAND_IN, second := tmp_path / "libnccl-of-a-wheel.so")
    script = f"""if True:
        import ctypes
        ctypes.CDLL("{STAND_IN}")
        nccl, out = ctypes.CDLL("{second}"), ctypes.c_int()
        nccl.ncclAllReduce(None, ctypes.byref(out), 1, 0, 0, None, None)
        nccl.ncclAllGather(None, ctypes.byref(out), 1, 0, None, None)
        print(hex(out.value))"""
    result = must_run(BIN / "qreduce", "run", "--nccl", "--", sys.executable, "-c", script)
    assert result.stdout.strip() == "0x55"
    assert result.stderr.count(str(second)) == 1
