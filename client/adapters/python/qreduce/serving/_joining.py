"""Makes a communicator for one of an engine's groups, on all of its ranks or on none.

Ranks wait in the group's barriers, which have the engine's timeout and notice a dead worker. Data
goes by the store: Gloo's thread frees a call's tensors later, which aborts a process that exits.
"""

import json
import os
from datetime import timedelta

import torch
import torch.distributed as dist

from .._communicator import Communicator
from .._errors import Error, UnsupportedError
from .._rendezvous import meet, share_a_daemon

# As PyTorch's, since one rank may compile or load weights for minutes longer than another.
_TIMEOUT = timedelta(minutes=10)


def _shared_problem(group: dist.ProcessGroup, token: str, own: Error | None) -> str:
    store = group.get_group_store()
    keys = [f"qreduce/{token}/problem{rank}" for rank in range(group.size())]
    # A timeout may only follow from another rank's problem, so it sorts last.
    problem = [isinstance(own, TimeoutError), f"rank {group.rank()}: {own}"] if own else None
    store.set(keys[group.rank()], json.dumps(problem))
    group.barrier().wait()
    problems = filter(None, map(json.loads, store.multi_get(keys)))
    return str(min(problems, default=[False, ""])[1])


def _open(group: dist.ProcessGroup, token: str, device: torch.device, title: str) -> Communicator:
    timeout = None if os.environ.get("QREDUCE_TIMEOUT_MS") else _TIMEOUT.total_seconds()
    place = f"{title}-{token[:16]}", group.rank(), group.size()
    try:
        comm = Communicator(*place, device=device, timeout=timeout, job="serving")
    except Error as failure:
        raise UnsupportedError(_shared_problem(group, token, failure)) from failure
    if problem := _shared_problem(group, token, None):
        comm.close()
        raise UnsupportedError(problem)
    return comm


def join(group: dist.ProcessGroup, device: torch.device, title: str) -> Communicator:
    """`group` is the engine's group on the CPU."""
    group.barrier().wait()
    token, cards = meet(group.get_group_store(), group.rank(), group.size(), _TIMEOUT)
    try:
        if not share_a_daemon(cards):
            raise UnsupportedError("the group spans nodes")
        return _open(group, token, device, title)
    finally:
        # The store may end with the rank that serves it.
        group.barrier().wait()
