"""A daemon for one process and its children, as `qreduce run` gives a job."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from . import _native
from ._errors import NoDaemonError

_VARIABLE = "QREDUCE_RUNTIME_DIR"
# It names the daemon's folder, and lasts until it reads a line or this process is gone.
_JOB = f'printf "%s\\n" "${_VARIABLE}"; read -r _'


def _command() -> str:
    package = Path(_native.__file__).parent
    # In a wheel, in a build or a bundle, or installed.
    folders = (package / "bin", package.parents[1] / "bin", *os.get_exec_path())
    found = shutil.which("qreduce", path=os.pathsep.join(map(str, folders)))
    if found is None:
        raise NoDaemonError("the `qreduce` command is neither beside this package nor on the PATH")
    return found


@contextlib.contextmanager
def private_daemon() -> Iterator[Path]:
    """Within the `with` block, this process and its new children use a daemon of their own.

    It yields the daemon's folder. The daemon ends with the block, or with this process.
    """
    words = [_command(), "run", "--", "/bin/sh", "-c", _JOB]
    pipe, owner, outer = subprocess.PIPE, os.getpid(), os.environ.get(_VARIABLE)
    # In a session of its own, it outlasts a notebook's interrupt.
    holder = subprocess.Popen(words, stdin=pipe, stdout=pipe, start_new_session=True)
    try:
        assert holder.stdout is not None
        folder = os.fsdecode(holder.stdout.readline()).removesuffix("\n")
        if not folder:
            raise NoDaemonError("the private daemon did not start; standard error has the cause")
        os.environ[_VARIABLE] = folder
        yield Path(folder)
    finally:
        os.environ.pop(_VARIABLE, None)
        if outer is not None:
            os.environ[_VARIABLE] = outer
        if os.getpid() == owner:
            holder.communicate(b"\n")
