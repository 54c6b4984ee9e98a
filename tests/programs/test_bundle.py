import sys

import pytest
from harness import BUILD, ROOT, must_run


def test_it_works_away_from_the_checkout(tmp_path, monkeypatch):
    if BUILD.resolve() != ROOT / "build" or not (BUILD / "python/qreduce/_native.abi3.so").exists():
        pytest.skip("a bundle is made from the default build, with the Python package")
    bundle = tmp_path / "bundle"
    must_run(ROOT / "deploy/bundle", bundle)
    monkeypatch.delenv("QREDUCE_BUILD", raising=False)
    monkeypatch.chdir(tmp_path)

    qreduce = bundle / "bin/qreduce"
    must_run(qreduce, "run", "--", qreduce, "status")
    tests = [bundle / "tests" / name for name in ("mpi", "nccl", "python/test_package.py")]
    for path in tests:
        plan = must_run(sys.executable, "-m", "pytest", "--setup-plan", path).stdout
        assert "test_" in plan
