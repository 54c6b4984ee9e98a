"""Starts the programs that the wheel carries."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def _become(name: str) -> NoReturn:
    # Python ignores these, and a job would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin" / name, [name, *sys.argv[1:]])


def command() -> NoReturn:
    _become("qreduce")


def daemon() -> NoReturn:
    _become("qreduced")


if __name__ == "__main__":
    command()
