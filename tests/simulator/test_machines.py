"""What the commands say and choose on each machine, and how `run` treats its input."""

import json
import os
import re

import pytest
from harness import LIB
from simulated import bench, machine_with, must_simulate, simulate

# Shows the groups while a job's ranks wait in theirs.
WITH_A_GROUP = """
mpirun -np {world} qreduce-bench --no-peers -b 1K -e 1K -n 1000000 >/dev/null 2>&1 &
until qreduce groups | grep -q running; do sleep 0.05; done
qreduce groups >&2 && qreduce groups --json && qreduce abort 1 >/dev/null
kill $!
"""


@pytest.mark.parametrize(
    ("machine", "world", "plan", "reason"),
    [
        ("h100-nvswitch", 3, ("peer", "nvlink", False, 8 << 20), "NVLink joins all"),
        ("mi300x-xgmi", 3, ("peer", "xgmi", False, 8 << 20), "xGMI joins all"),
        ("l40s-two-sockets", 2, ("peer", "pcie-switch", True, 1 << 20), "ranks push"),
        ("l40s-two-sockets", 5, ("host", "other-socket", False, 8 << 20), "different sockets"),
        ("rtx4090-no-peer", 3, ("host", "host-bridge", False, None), "no peer access; daemon"),
        ("one-gpu-a-task", 2, ("host", "nvlink", False, 0), "could not map"),
    ],
)
def test_a_plan_follows_the_topology_and_says_why(machine, world, plan, reason):
    result = must_simulate(machine, "sh", "-c", WITH_A_GROUP.format(world=world))
    found = json.loads(result.stdout)["groups"][0]["plan"]
    assert (found["link"], found["path"], found["pushes"]) == plan[:3]
    assert plan[3] in (None, int(found["takeover_max_bytes"]))
    assert re.search(rf"^group 1: {plan[0]} link, since .*{reason}", result.stderr, re.M)


@pytest.mark.parametrize("gpu", [0, 2])
def test_a_group_whose_test_writes_are_lost_takes_the_host_link(gpu):
    result = must_simulate("h100-nvswitch", *bench(3, "64K"), options=("--cut-off", gpu))
    assert "# wrong values: 0" in result.stdout
    warning = r"slower host link \(rank (\d): cannot see what rank (\d) wrote to rank (\d)'s"
    (ranks,) = re.findall(warning, result.stderr)
    assert str(gpu) in ranks


def test_the_topology_is_a_matrix():
    text = must_simulate("l40s-two-sockets", "qreduce", "topology").stdout
    row = re.search(r"^GPU 2 +(.*)", text, re.M)[1].split()
    assert row == 2 * ["host-bridge"] + ["self", "pcie-switch"] + 4 * ["other-socket"]
    text = must_simulate("rtx4090-no-peer", "qreduce", "topology").stdout
    assert re.search(r"GPU 0 +self +host-bridge\*\n.*\n\* no peer access", text)


def test_the_doctor_checks_every_pair_and_writes_a_report(tmp_path):
    machine = machine_with(tmp_path, "l40s-two-sockets", "gpus = 8", "gpus = 3")
    env = os.environ | {"QREDUCE_NCCL_LIBRARY": str(tmp_path / "absent.so")}
    report = tmp_path / "report.txt"
    text = must_simulate(machine, "qreduce", "doctor", "--report", report, env=env).stdout
    assert re.search(r"ok +peer access +groups that span a host bridge", text)
    assert re.search(r"ok +ordering .* 3 on the peer link, 0 on the host link", text)
    assert re.search(r"note +speed +no comparison with NCCL: .*absent.so", text)
    assert text in report.read_text()
    assert "pcie-switch" in report.read_text()


def test_the_doctor_finds_a_flag_that_overtakes_its_data(tmp_path):
    machine = machine_with(tmp_path, "h100-nvswitch", "gpus = 8", "gpus = 2")
    faulty = ("--plugin", LIB / "libqr_mutant_release_scope.so")
    result = simulate(machine, "qreduce", "doctor", options=faulty)
    assert result.returncode == 1
    assert re.search(r"FAILED +(ordering .*between GPUs 0 and 1|all-reduce .*wrong)", result.stdout)


def test_the_benchmark_runs_every_form():
    forms = "all-reduce,reduce-scatter,all-gather,broadcast,all-to-all,split-k,norm,permute"
    command = [word for word in bench(2, "64K", "--form", forms, "-G") if word != "--no-peers"]
    assert "# wrong values: 0" in must_simulate("h100-nvswitch", *command).stdout


def test_the_seed_decides_the_order_of_threads():
    def order(seed):
        command = ("qreduce-simulator-tests", "--gtest_filter=Threads.*")
        text = must_simulate("h100-nvswitch", *command, options=("--seed", seed)).stdout
        return re.findall(r"first thread: \d+", text)

    assert order(1) == order(1) != order(2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("lanes = 32", "lanes = 48", "lanes is 48; it must be 32 or 64"),
        ("gpus = 8", 'gpus = "8"', "gpus is '8'; it must be 1 to 16"),
        ("fabric = true", "fabric = 1", "fabric is 1; it must be a bool"),
        ("lanes", "warp", "'lanes' is missing"),
        ("gpus = 8", "gpus =", "line 4"),
    ],
)
def test_a_bad_machine_is_refused_with_its_cause(tmp_path, old, new, message):
    result = simulate(machine_with(tmp_path, "h100-nvswitch", old, new), "true")
    assert result.returncode == 1
    assert message in result.stderr


def test_a_job_keeps_its_status_and_an_unknown_machine_lists_the_known():
    assert simulate("h100-nvswitch", "sh", "-c", "exit 7").returncode == 7
    assert "mi300x-xgmi, one-gpu-a-task" in simulate("b200", "true").stderr
