import os
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from harness import BIN, run, wait_until


@pytest.fixture
def start_daemon(tmp_path, monkeypatch):
    """Starts qreduced with these arguments. Its log goes to tmp_path / "log"."""
    monkeypatch.setenv("QREDUCE_RUNTIME_DIR", str(tmp_path / "run"))
    with ExitStack() as stack:

        def start(*arguments):
            log = stack.enter_context((tmp_path / "log").open("a"))
            config = () if "--config" in arguments else ("--config", "")
            command = [BIN / "qreduced", *config, *arguments]
            process = stack.enter_context(subprocess.Popen(command, stderr=log))
            stack.callback(process.terminate)
            where = arguments[:2] if arguments[:1] == ("--runtime-dir",) else ()
            wait_until(lambda: run(BIN / "qreduce", *where, "status").returncode == 0)
            return process

        yield start


@pytest.fixture
def daemon(start_daemon):
    return start_daemon()


@pytest.fixture
def shared_folder(start_daemon, monkeypatch):
    """A runtime folder that other users can reach."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        monkeypatch.setenv("QREDUCE_RUNTIME_DIR", folder)
        yield Path(folder)
