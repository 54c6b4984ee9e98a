"""Spin tries every interleaving of steps.pml, and of variants that must fail."""

import shutil
from pathlib import Path

import pytest
from harness import must_run

MODEL = Path(__file__).with_name("steps.pml")


def check(folder, *definitions):
    if not shutil.which("spin"):
        pytest.skip("Spin is not installed")
    must_run("spin", *(f"-D{name}" for name in definitions), "-a", MODEL, cwd=folder)
    must_run("cc", "-O1", "-DSAFETY", "-w", "pan.c", cwd=folder)
    return must_run(folder / "a.out", cwd=folder).stdout


@pytest.mark.parametrize("definitions", [(), ("ANSWER_IN_PLACE",)], ids=str)
def test_no_read_is_stale_and_no_wait_is_endless(tmp_path, definitions):
    report = check(tmp_path, *definitions)
    assert "errors: 0" in report
    assert "Search not completed" not in report
    assert "depth too small" not in report


@pytest.mark.parametrize("fault", ["DEPTH=2", "FLAG_BEFORE_DATA", "ONE_HANDSHAKE"])
def test_a_broken_variant_fails(tmp_path, fault):
    assert "assertion violated" in check(tmp_path, fault)
