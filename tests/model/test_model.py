"""Spin tries every interleaving of each model, and of variants that must fail."""

import shutil
from pathlib import Path

import pytest
from harness import must_run

ASSERTION = "assertion violated"
HANG = "invalid end state"
IGNORE_OTHER_ERRORS = {ASSERTION: "-E", HANG: "-A"}

# Optimizing takes longer than a small search does.
LARGE_MODELS = {"steps", "survivors"}


def first_error(folder, model, definition, *options, optimize=False):
    """None if the search was complete and found no error."""
    if not shutil.which("spin"):
        pytest.skip("Spin is not installed")
    definitions = [f"-D{definition}"] if definition else []
    must_run("spin", *definitions, "-a", Path(__file__).with_name(f"{model}.pml"), cwd=folder)
    must_run("cc", "-O1" if optimize else "-O0", "-DSAFETY", "-w", "pan.c", cwd=folder)
    report = must_run(folder / "a.out", "-w22", *options, cwd=folder).stdout
    assert "depth too small" not in report
    if "errors: 0" not in report:
        return next(line for line in report.splitlines() if line.startswith("pan:1:"))
    assert "Search not completed" not in report
    return None


@pytest.mark.parametrize(
    ("model", "definition"),
    [
        ("steps", ""),
        ("steps", "ANSWER_IN_PLACE"),
        ("ll", ""),
        ("zero_copy", ""),
        ("hand_off", ""),
        ("failure", ""),
        ("survivors", ""),
    ],
)
def test_no_assertion_fails_and_no_wait_is_endless(tmp_path, model, definition):
    assert first_error(tmp_path, model, definition, optimize=model in LARGE_MODELS) is None


@pytest.mark.parametrize(
    ("model", "fault", "error"),
    [
        ("steps", "DEPTH=2", ASSERTION),
        ("steps", "FLAG_BEFORE_DATA", ASSERTION),
        ("steps", "ONE_HANDSHAKE", ASSERTION),
        ("ll", "SETS=1", HANG),
        ("ll", "WIPE_WINDOW=2", ASSERTION),
        ("ll", "SUMS_AGAIN_AFTER_PARKING", HANG),
        ("zero_copy", "KEEP_HANDSHAKE", ASSERTION),
        ("zero_copy", "KEEP_SIGNAL", ASSERTION),
        ("zero_copy", "ENTRY_LOOKS_AGAIN=0", ASSERTION),
        ("zero_copy", "EXIT_LOOKS_AGAIN=0", ASSERTION),
        ("hand_off", "NO_SECOND_LOOK", ASSERTION),
        ("hand_off", "RELEASE_BEFORE_FLAG", ASSERTION),
        ("failure", "FLAG_BEFORE_RECORD", ASSERTION),
        ("failure", "LEFT_READ_LAST", ASSERTION),
        ("failure", "NO_WATCHER", HANG),
        ("survivors", "PLAIN_STORE", ASSERTION),
        ("survivors", "NO_OUTCOME", ASSERTION),
        ("survivors", "DROPPED_RANK_LEAVES", HANG),
        ("survivors", "JOIN_IGNORES_DEATHS", HANG),
    ],
)
def test_a_broken_variant_fails(tmp_path, model, fault, error):
    found = first_error(tmp_path, model, fault, IGNORE_OTHER_ERRORS[error])
    assert error in (found or "no error")
