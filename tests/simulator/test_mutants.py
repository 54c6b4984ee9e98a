"""Each fault that mutants/CMakeLists.txt builds into the kernels must fail an Ordering test."""

import pytest
from harness import LIB
from simulated import simulate, with_short_steps

RING, ENTRY, LANES = "NoStepReads*", "PeersRead*", "BlocksOfEveryKind*"
MUTANTS = {
    "step_release": ("h100-nvswitch", RING),
    "step_acquire": ("h100-nvswitch", RING),
    "entry_release": ("h100-nvswitch", ENTRY),
    "entry_acquire": ("h100-nvswitch", ENTRY),
    "wave_wait": ("mi300x-xgmi", RING),
    "release_scope": ("h100-nvswitch", RING),
    "acquire_scope": ("h100-nvswitch", RING),
    "short_ring": ("h100-nvswitch", RING),
    "32_lanes": ("mi300x-xgmi", LANES),
}


def run_mutant(tmp_path, name, machine, test, repeats=1):
    tests = ("qreduce-system-tests", f"--gtest_filter=Ordering.{test}inline_auto")
    options = ("--seed", 2026, "--plugin", LIB / f"libqr_mutant_{name}.so")
    until_one_fails = (f"--gtest_repeat={repeats}", "--gtest_throw_on_failure")
    env = with_short_steps(tmp_path, machine, 2)
    return simulate(machine, "mpirun", "-np", 2, *tests, *until_one_fails, options=options, env=env)


def test_every_mutant_is_listed():
    built = {file.stem.removeprefix("libqr_mutant_") for file in LIB.glob("libqr_mutant_*.so")}
    assert built == {*MUTANTS, "no_parking"}  # test_parking.py runs that one


@pytest.mark.parametrize("name", MUTANTS)
def test_a_mutant_gives_a_wrong_result(tmp_path, name):
    # The seed does not decide how the system schedules the ranks, and one run may be lucky.
    result = run_mutant(tmp_path, name, *MUTANTS[name], repeats=40)
    assert result.returncode != 0
    assert "== sum_of_round" in result.stdout or "verdict.wrong" in result.stdout
    assert "--seed 2026" in result.stderr


@pytest.mark.parametrize("name", ["wave_wait", "32_lanes"])
def test_a_fault_for_amd_is_none_on_nvidia(tmp_path, name):
    assert run_mutant(tmp_path, name, "h100-nvswitch", "*").returncode == 0
