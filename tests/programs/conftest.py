import os
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("QREDUCE_BUILD", ROOT / "build"))
BIN = BUILD / "bin"


def run(*command, **options):
    words = [str(word) for word in command]
    return subprocess.run(
        words, capture_output=True, text=True, timeout=120, check=False, **options
    )


def launch(ranks, program, *arguments):
    return run(ROOT / "deploy/launch", BIN, ranks, program, *arguments)


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def daemon(tmp_path, monkeypatch):
    folder = tmp_path / "run"
    monkeypatch.setenv("QREDUCE_RUNTIME_DIR", str(folder))
    with subprocess.Popen([BIN / "qreduced", "--log-level", "off"]) as process:
        wait_until((folder / "attach.sock").exists)
        yield process
        process.terminate()
