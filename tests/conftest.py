import subprocess
from contextlib import ExitStack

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
