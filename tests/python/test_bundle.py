import pytest
from harness import BUILD, ROOT, must_run
from ranks import PYTHON


def test_it_works_away_from_the_checkout(tmp_path, monkeypatch):
    if BUILD.resolve() != ROOT / "build":
        pytest.skip("a bundle is made from the default build")
    bundle = tmp_path / "bundle"
    must_run(ROOT / "deploy/bundle", bundle)
    monkeypatch.delenv("QREDUCE_BUILD", raising=False)
    # From a folder above the bundle, pytest would take that one as its root.
    monkeypatch.chdir("/")

    qreduce = bundle / "bin/qreduce"
    must_run(qreduce, "run", "--", qreduce, "status")
    tests = bundle / "tests/python/test_package.py"
    # PYTHON, since Debian's pytest looks further for fixtures than release 8 and later do.
    assert "SETUP    F daemon" in must_run(PYTHON, "-m", "pytest", "--setup-plan", tests).stdout
