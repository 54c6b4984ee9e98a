"""Parking lets groups that overfill a GPU finish, and changes no result."""

import pytest
from harness import LIB
from simulated import machine_with, must_simulate, simulate, with_short_steps

OVERFILLING = "Parking.GroupsThatOverfill*inline_auto"


def system_tests(world, *names):
    return "mpirun", "-np", world, "qreduce-system-tests", f"--gtest_filter={':'.join(names)}"


@pytest.fixture
def small(tmp_path):
    """Each of the test's seven groups would take all of this GPU."""
    return machine_with(tmp_path, "h100-nvswitch", "multiprocessors = 132", "multiprocessors = 9")


@pytest.mark.parametrize("world", [2, 3])
def test_groups_finish_on_gpus_of_their_own(small, world):
    assert "PASSED" in must_simulate(small, *system_tests(world, OVERFILLING)).stdout


def test_they_deadlock_without_parking(small):
    faulty = ("--plugin", LIB / "libqr_mutant_no_parking.so")
    result = simulate(small, *system_tests(2, OVERFILLING), options=faulty)
    assert "QR_TIMEOUT" in result.stdout


def test_groups_finish_on_a_shared_gpu(tmp_path):
    machine = machine_with(
        tmp_path, "h100-nvswitch", "multiprocessors = 132", "multiprocessors = 16"
    )
    command = ("qreduce-fault-tests", "--gtest_filter=Resources.GroupsThatOverfill*inline*")
    assert "OK ]" in must_simulate(machine, *command).stdout


@pytest.mark.parametrize(("machine", "world"), [("h100-nvswitch", 5), ("mi300x-xgmi", 2)])
def test_results_are_right_if_blocks_are_parked_at_every_wait(tmp_path, machine, world):
    names = ("Exact.Random*", "Collectives.Random*", "Fused.Random*", "Ordering.*", "Mismatch.*")
    tests = system_tests(world, *(f"{name}inline_auto" for name in names))
    must_simulate(
        machine, *tests, options=["--impatient"], env=with_short_steps(tmp_path, machine, world)
    )
