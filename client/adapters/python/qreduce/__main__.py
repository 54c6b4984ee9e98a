"""Starts the programs that the wheel carries."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

_PROGRAMS = Path(__file__).parent / "bin"


def _become(name: str) -> NoReturn:
    # Python ignores these signals, and a launched job would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(_PROGRAMS / name, [name, *sys.argv[1:]])


def command() -> NoReturn:
    _become("qreduce")


def daemon() -> NoReturn:
    _become("qreduced")


def bench() -> NoReturn:
    if not (_PROGRAMS / "qreduce-bench").exists():
        sys.exit("qreduce-bench: this wheel was built without MPI; install one, and build it again")
    _become("qreduce-bench")


if __name__ == "__main__":
    command()
