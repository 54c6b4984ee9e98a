"""Makes a communicator for one of an engine's groups, on all of its ranks or on none."""

import os
import secrets
from typing import Any

import torch
import torch.distributed as dist

from .. import _native
from .._communicator import Communicator
from .._errors import Error, UnsupportedError

# As PyTorch's, since one rank may compile or load weights for minutes longer than another.
_TIMEOUT_SECONDS = 600


def _from_all(group: dist.ProcessGroup, own: object) -> list[Any]:
    """Raises on every rank if one brings an Error."""
    every: list[Any] = [None] * group.size()
    is_error = isinstance(own, Error)
    dist.all_gather_object(every, (is_error, str(own) if is_error else own), group)
    for rank, (has_failed, cause) in enumerate(every):
        if has_failed:
            raise UnsupportedError(f"rank {rank}: {cause}")
    return [value for _, value in every]


def join(group: dist.ProcessGroup, device: torch.device, title: str) -> Communicator:
    """`group` is the engine's group on the CPU."""
    card: object
    try:
        card = _native.probe(), secrets.token_hex(8)
    except Error as failure:
        card = failure
    daemons, tokens = zip(*_from_all(group, card), strict=True)
    if len(set(daemons)) > 1:
        raise UnsupportedError("the group spans nodes")
    timeout = None if os.environ.get("QREDUCE_TIMEOUT_MS") else _TIMEOUT_SECONDS
    place = f"{title}-{tokens[0]}", group.rank(), group.size()
    try:
        comm = Communicator(*place, device=device, timeout=timeout, job="serving")
    except Error as failure:
        _from_all(group, failure)
        raise
    _from_all(group, None)
    return comm
