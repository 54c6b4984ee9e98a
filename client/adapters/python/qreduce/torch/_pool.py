"""Memory pools whose tensors lie in a group buffer, so that collectives need not stage them."""

import contextlib
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from .. import _native
from .._communicator import Communicator
from .._errors import InvalidArgumentError
from ._base import GroupBase


def memory_pool(size_bytes: int, group: dist.ProcessGroup | Communicator | None = None) -> Any:
    """Collective: a `torch.cuda.MemPool` of this size, on the current GPU.

    A process group also gives its latest pool to FSDP2, where that allocates from the group.
    """
    owner = dist.group.WORLD if group is None else group
    comm = owner.communicator("cuda") if isinstance(owner, GroupBase) else owner
    if not isinstance(comm, Communicator) or comm.info.ordinal < 0:
        raise InvalidArgumentError(
            'a memory pool needs a GPU communicator, or a "qreduce" process group within one node'
        )
    buffer = comm.allocate(size_bytes)
    _native.register(comm._member, buffer._address, size_bytes)
    lease, allocate, free = _native.make_pool(buffer._memory, size_bytes)
    allocator = torch._C._cuda_customAllocator(allocate, free)
    # PyTorch keeps only a pointer to the allocator, and calls it until the last tensor is freed.
    _allocators.append(allocator)
    pool: Any = torch.cuda.MemPool(allocator)
    pool._lease = lease
    if isinstance(owner, GroupBase):
        owner._pool = pool
    return pool


_allocators: list[object] = []


def keep_buckets_in(model: DistributedDataParallel, pool: Any) -> None:
    """Has DDP allocate from `pool` when it rebuilds its buckets, which it does in its second step.

    Call it before that. The model must not use `join()`, whose finished ranks send other memory.
    """
    if model._has_rebuilt_buckets or (model.find_unused_parameters and not model.static_graph):
        raise InvalidArgumentError(
            "this model will not rebuild its buckets; construct it within `torch.cuda.use_mem_pool`"
        )
    stack = contextlib.ExitStack()

    def enter(*_: object) -> None:
        if not model._has_rebuilt_buckets:
            stack.enter_context(torch.cuda.use_mem_pool(pool))

    def leave(*_: object) -> None:
        stack.close()
        while model._has_rebuilt_buckets and hooks:
            hooks.pop().remove()

    hooks = [
        model.register_forward_pre_hook(enter),
        model.module.register_forward_pre_hook(leave, prepend=True),
        model.register_forward_hook(lambda *_: stack.close(), always_call=True),
    ]
