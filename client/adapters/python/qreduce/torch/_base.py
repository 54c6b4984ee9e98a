"""A process group's life cycle: creation, splitting, timeouts and shutdown."""

import contextlib
import os
import warnings
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .. import _rendezvous
from .._communicator import Communicator
from .._errors import Error, InvalidArgumentError
from . import _bindings, _block_limit, _inner, _takeover
from ._backend_view import BackendView
from ._queues import GpuQueue, HostQueue, Queue
from ._recorder import Log
from ._shrinking import Survivors
from ._untraced import untraced
from ._work import MessageWork

_MOST_HOST_RANKS = 64
_MOST_GPU_RANKS = 16
_SHORTEST_TIMEOUT_SECONDS = 0.001


def seconds(timeout: timedelta) -> float:
    return max(timeout.total_seconds(), _SHORTEST_TIMEOUT_SECONDS)


@untraced
class GroupBase(dist.ProcessGroup):
    """Calls that PyTorch's C++ does not route to a subclass go straight to Gloo or NCCL."""

    def __init__(
        self,
        store: dist.Store,
        rank: int,
        size: int,
        timeout: timedelta,
        *,
        options: object = None,
        name: str = "",
        global_ranks: list[int] | None = None,
        host: Communicator | None = None,
        takes_all_sizes: bool = False,
    ) -> None:
        """`host` is the ranks' CPU communicator, if they have one already."""
        _inner.check_options(options)
        global_ranks = global_ranks or list(range(size))
        token, cards = _rendezvous.meet(store, rank, size, timeout)
        store = dist.PrefixStore(token, store)
        _bindings.construct_group(self, store, rank, size)
        self._rank, self._size, self._options = rank, size, options
        self._timeout_seconds, self._extra_seconds = seconds(timeout), 0.0
        self._inner = _inner.Inner(store, rank, global_ranks, name, timeout, options)
        self._inner.register_with(self)
        _block_limit.post(store, rank, options)
        self._inner.start_gloo()
        self._log = Log(name, global_ranks, global_ranks[rank])
        self._token, self._store = token, store
        is_ours = _rendezvous.share_a_daemon(cards) and size <= _MOST_HOST_RANKS
        self._host = HostQueue(host or self._join("cpu")) if is_ours else None
        self._takes_all_sizes = takes_all_sizes
        self._gpu: GpuQueue | None = None
        self._pairs: dict[int, GpuQueue] = {}  # by peer
        self._under_way: dict[MessageWork, None] = {}
        self._pool: Any = None
        self._is_coalescing = False
        self._is_shut_down = self._is_stopped = False
        self._survivors: Survivors | None = None
        self._made_for_cpp: list[GroupBase | None] = []

    def _join(self, device: object, pair: Sequence[int] = ()) -> Communicator:
        """Of all ranks, or else of the two in `pair`."""
        on_host = device == "cpu"
        return Communicator(
            f"torch-{'cpu' if on_host else 'gpu'}-{self._token}" + "".join(f"-{n}" for n in pair),
            pair.index(self._rank) if pair else self._rank,
            len(pair) or self._size,
            device=device,
            backend="cpu" if on_host else "hip" if torch.version.hip else "cuda",
            max_blocks=0 if on_host else _block_limit.least(self._store, self._size),
            timeout=self._timeout_seconds,
            # The name is unique, and by default each launcher would have its own job token.
            job="torch",
            order_graphs=os.environ.get("NCCL_GRAPH_MIXING_SUPPORT") != "0",
        )

    def _takes(self, tensor: object) -> bool:
        if self._host is None or not isinstance(tensor, Tensor) or tensor.layout != torch.strided:
            return False
        if isinstance(tensor, torch._subclasses.FakeTensor):
            return False
        return bool(tensor.is_cpu or (tensor.is_cuda and self._size <= _MOST_GPU_RANKS))

    def _queue_for(self, tensors: list[Tensor]) -> Queue | None:
        """The queue for the first tensor's device, or None if the call goes to Gloo or NCCL."""
        if not tensors or not self._takes(tensors[0]):
            return None
        return self._host if tensors[0].is_cpu else self._gpu_queue(tensors[0].device)

    def _gpu_queue(self, device: torch.device) -> GpuQueue:
        """Collective the first time."""
        if self._gpu is None:
            if self._is_shut_down:
                raise InvalidArgumentError("this process group has been destroyed")
            place = self._store, self._rank, self._size, device, self._takes_all_sizes
            self._gpu = GpuQueue(*_takeover.join(*place, lambda: self._join(device)))
            self._log.watch(self._gpu.comm)
            if self._gpu.shares_calls:
                self._inner.start_nccl(device)
        return self._gpu

    def communicator(self, device: torch.device | str) -> Communicator | None:
        """The group's communicator, for codecs, group buffers and fused collectives.

        None if the group spans nodes. The first call for a GPU is collective.
        """
        queue = self._queue_for([torch.empty(0, device=device)])
        return None if queue is None else queue.comm

    def _queues(self) -> list[Queue]:
        queues = () if self._is_shut_down else (*self._pairs.values(), self._gpu, self._host)
        return [queue for queue in queues if queue is not None]

    def _bind(self, device: torch.device | None) -> None:
        self.bound_device_id = device
        if self._inner.nccl is not None and device is not None and device.type == "cuda":
            self._inner.nccl.bound_device_id = device

    def set_timeout(self, timeout: timedelta) -> None:
        """Applies to later calls only."""
        self._inner.group.set_timeout(timeout)
        self._timeout_seconds = limit = seconds(timeout)
        for queue in self._queues():
            queue.in_turn(lambda comm: comm.set_timeout(limit))

    def _add_ephemeral_timeout(self, timeout: timedelta) -> None:
        """Extends the timeout of the next GPU call only, since later calls queue behind it."""
        self._extra_seconds += timeout.total_seconds()
        if self._inner.nccl is not None:
            self._inner.nccl._add_ephemeral_timeout(timeout)

    def split_group(
        self,
        ranks: list[int],
        timeout: timedelta | None = None,
        opts: object = None,
        group_name: str | None = None,
        group_desc: str | None = None,
        device_types: object = None,
    ) -> "GroupBase | None":
        """The subgroup serves both devices, whatever `device_types` says."""
        if not ranks or len(set(ranks) & set(range(self._size))) != len(ranks):
            raise InvalidArgumentError(f"{ranks} are not distinct ranks of a group of {self._size}")
        if self._rank not in ranks:
            return None
        name = group_name or f"{self.group_name}:split:{ranks}"
        group = type(self)(
            dist.PrefixStore(name, self.get_group_store()),
            ranks.index(self._rank),
            len(ranks),
            timedelta(seconds=self._timeout_seconds) if timeout is None else timeout,
            options=self._options if opts is None else opts,
            name=name,
            global_ranks=[self._log.global_ranks[rank] for rank in ranks],
        )
        group._set_group_name(name)
        group._set_group_desc(group_desc or f"{self.group_desc}:split")
        group._bind(self.bound_device_id)
        return group

    def splitGroup(self, *arguments: Any) -> "GroupBase | None":
        # C++ finds a group's overrides only while its Python object lives.
        self._made_for_cpp.append(self.split_group(*arguments))
        return self._made_for_cpp[-1]

    def merge_remote_group(
        self,
        store: dist.Store,
        size: int,
        timeout: timedelta = dist.default_pg_timeout,
        group_name: str | None = None,
        group_desc: str | None = None,
    ) -> "GroupBase":
        name = group_name or f"{self.group_name}:merge"
        rank = (store.add("qreduce/merged", 1) - 1) % size
        group = type(self)(store, rank, size, timeout, options=self._options, name=name)
        group._set_group_name(name)
        group._set_group_desc(group_desc or f"{self.group_desc}:merge")
        return group

    def abort(self) -> None:
        for queue in self._queues():
            queue.comm.abort()
        if not self._is_stopped:
            self._inner.group.abort()

    def _failure(self, synchronizes: bool = False) -> Error | None:
        try:
            for queue in self._queues():
                if synchronizes and isinstance(queue, GpuQueue):
                    queue.synchronize()
                queue.comm.check()
        except Error as failure:
            return failure
        return None

    def _stop(self) -> None:
        """As `shutdown`, but peers need not do the same, and the CPU communicator stays open."""
        self._inner.abandon(waits=self._host is not None and self._failure() is None)
        queues, self._is_shut_down, self._is_stopped = self._queues(), True, True
        self._pool = None
        for queue in queues:
            queue.stop()
            if queue is not self._host:
                queue.comm.close()

    def _discard(self) -> None:
        """Aborts the group, and frees what it holds."""
        if not self._is_shut_down:
            self.abort()
            self._stop()
        self.shutdown()

    def shutdown(self) -> None:
        if self._is_stopped:
            for owner in (self._host, self._survivors):
                if owner is not None:
                    owner.comm.close()
            return self._under_way.clear()
        queues, self._is_shut_down = self._queues(), True
        if self._gpu is not None:
            # Ignored here, since closing the queue warns of a failure.
            with contextlib.suppress(Error):
                self._gpu.synchronize()
            self._log.poll_gpu()
        self._pool = None
        for queue in queues:
            queue.close()
        self._under_way.clear()
        self._inner.shutdown()

    def getBackendName(self) -> str:
        return "qreduce"

    def _set_group_name(self, name: str) -> None:
        self._log.name = name
        super()._set_group_name(name)

    def _set_group_desc(self, description: str) -> None:
        self._log.description = description
        super()._set_group_desc(description)

    def _get_sequence_number_for_group(self) -> int:
        return self._log.calls + self._inner.calls()

    def _get_backend(self, device: torch.device) -> Any:
        return BackendView(self, self._inner.group._get_backend(device), device)

    get_backend = _get_backend

    def register_pre_hook(self, *_: object) -> None:
        warnings.warn("qreduce: a group's pre- and post-hooks are never called", stacklevel=2)

    register_post_hook = register_pre_hook
