"""Makes a communicator for one of an engine's groups, on all of its ranks or on none."""

import os
from datetime import timedelta

import torch
import torch.distributed as dist

from .._communicator import Communicator
from .._errors import Error, UnsupportedError
from .._rendezvous import meet, share_a_daemon

# As PyTorch's, since one rank may compile or load weights for minutes longer than another.
_TIMEOUT = timedelta(minutes=10)


def _first_problem(group: dist.ProcessGroup, token: str, own: Error | None) -> str:
    store, problem = group.get_group_store(), f"rank {group.rank()}: {own}" if own else ""
    keys = [f"qreduce/{token}/problem{rank}" for rank in range(group.size())]
    store.set(keys[group.rank()], problem.encode(errors="replace").decode())
    store.wait(keys, _TIMEOUT)
    problems: list[bytes] = store.multi_get(keys)
    return next(filter(None, problems), b"").decode()


def _open(group: dist.ProcessGroup, token: str, device: torch.device, title: str) -> Communicator:
    timeout = None if os.environ.get("QREDUCE_TIMEOUT_MS") else _TIMEOUT.total_seconds()
    place = f"{title}-{token[:16]}", group.rank(), group.size()
    try:
        comm = Communicator(*place, device=device, timeout=timeout, job="serving")
    except Error as failure:
        raise UnsupportedError(_first_problem(group, token, failure)) from failure
    if problem := _first_problem(group, token, None):
        comm.close()
        raise UnsupportedError(problem)
    return comm


def join(group: dist.ProcessGroup, device: torch.device, title: str) -> Communicator:
    """`group` is the engine's group on the CPU."""
    # By the store: Gloo's thread frees a call's tensors later, which aborts a process that exits.
    token, cards = meet(group.get_group_store(), group.rank(), group.size(), _TIMEOUT)
    try:
        if not share_a_daemon(cards):
            raise UnsupportedError("the group spans nodes")
        return _open(group, token, device, title)
    finally:
        # The store may end with the rank that serves it.
        group.barrier().wait()
