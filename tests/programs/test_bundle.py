import os
import sys

import pytest
from harness import BUILD, ROOT, must_run


def test_it_works_away_from_the_checkout(tmp_path, monkeypatch):
    if BUILD.resolve() != ROOT / "build" or not (BUILD / "python/qreduce/_native.abi3.so").exists():
        pytest.skip("a bundle is made from the default build, with the Python package")
    bundle = tmp_path / "bundle"
    must_run(ROOT / "deploy/bundle", bundle)
    monkeypatch.delenv("QREDUCE_BUILD", raising=False)
    # From a folder above the bundle, pytest would take that one as its root.
    monkeypatch.chdir("/")

    qreduce = bundle / "bin/qreduce"
    must_run(qreduce, "run", "--", qreduce, "status")
    # Debian's pytest looks further for fixtures than release 8 and later do.
    python = os.environ.get("QREDUCE_TEST_PYTHON", sys.executable)
    tests = bundle / "tests/python/test_package.py"
    assert "SETUP    F daemon" in must_run(python, "-m", "pytest", "--setup-plan", tests).stdout
