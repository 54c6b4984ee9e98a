"""How a process group finds its ranks, and which library gets each call."""

import os
import secrets
import socket
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .. import _native
from .._communicator import Communicator
from .._errors import Error, NoDaemonError
from ._lanes import GpuLane, HostLane, Work

_MOST_HOST_RANKS = 64
_MOST_GPU_RANKS = 16


def _unused_part(store: dist.Store, rank: int) -> dist.Store:
    """torchrun's store outlives a group, and the next one may get the same prefix."""
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    return dist.PrefixStore(f"use{store.add(f'qreduce/{attempt}/{rank}', 1)}", store)


def _meet(store: dist.Store, gloo: Any, rank: int, size: int) -> str | None:
    """A name for the group, if all its ranks have one daemon."""
    try:
        card = f"{_native.probe()} {secrets.token_hex(16)}"
    except Error as failure:
        card = f"none rank {rank}, on {socket.gethostname()}: {failure}"
    # No tensors: Gloo's thread would free them later, which aborts a process that is exiting.
    store.set(f"card{rank}", card.encode(errors="replace").decode())
    stored = store.multi_get([f"card{peer}" for peer in range(size)])
    cards = [one.decode().split(" ", 1) for one in stored]
    # The store may end with the rank that serves it.
    gloo.barrier().wait()
    for daemon, problem in cards:
        if daemon == "none":
            raise NoDaemonError(problem)
    is_local = all(daemon == cards[0][0] for daemon, _ in cards)
    return cards[0][1] if is_local and size <= _MOST_HOST_RANKS else None


class _Unsplit:
    """Hides that NCCL can split communicators, for which PyTorch would connect it at once."""

    supports_splitting = False

    def __init__(self, backend: object) -> None:
        self._backend = backend

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)


class GroupBase(dist.ProcessGroup):
    """Calls that a subclass does not define reach Gloo or NCCL by themselves."""

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)
        self._store = store
        self._timeout = timeout
        self._others = dist.ProcessGroup(store, rank, size)
        own_part = _unused_part(store, rank)
        self._add_others(own_part, rank, size, timeout)
        self._token = _meet(own_part, self._others._get_backend(torch.device("cpu")), rank, size)
        self._host = HostLane(self._join("cpu")) if self._token else None
        self._gpu: GpuLane | None = None
        self._is_coalescing = False

    def _add_others(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        gloo = dist.ProcessGroupGloo(dist.PrefixStore("gloo", store), rank, size, timeout)
        backends: list[tuple[str, Any, Any]] = [("cpu", dist.ProcessGroup.BackendType.GLOO, gloo)]
        if dist.is_nccl_available() and torch.cuda.is_available():
            options = dist.ProcessGroupNCCL.Options()
            options._timeout = timeout
            nccl = dist.ProcessGroupNCCL(dist.PrefixStore("nccl", store), rank, size, options)
            backends.append(("cuda", dist.ProcessGroup.BackendType.NCCL, nccl))
        for group in (self, self._others):
            group._set_default_backend(dist.ProcessGroup.BackendType.GLOO)
            for device, kind, backend in backends:
                group._register_backend(torch.device(device), kind, backend)

    def _join(self, device: object) -> Communicator:
        on_host = device == "cpu"
        return Communicator(
            f"torch-{'cpu' if on_host else 'gpu'}-{self._token}",
            self.rank(),
            self.size(),
            device=device,
            backend="cpu" if on_host else "hip" if torch.version.hip else "cuda",
            timeout=self._timeout.total_seconds(),
            # The name is unique, and each launcher on a node has its own token.
            job="torch",
            order_graphs=os.environ.get("NCCL_GRAPH_MIXING_SUPPORT") != "0",
        )

    def _lane(self, tensor: Tensor) -> HostLane | GpuLane | None:
        if self._host is None or tensor.layout != torch.strided:
            return None
        if tensor.is_cpu:
            return self._host
        if not tensor.is_cuda or self.size() > _MOST_GPU_RANKS:
            return None
        if self._gpu is None:
            self._gpu = GpuLane(self._join(tensor.device))
        return self._gpu

    def communicator(self, device: torch.device | str) -> Communicator | None:
        """For codecs, group buffers and fused forms. None if the group spans nodes.

        The first call for a GPU is collective.
        """
        lane = self._lane(torch.empty(0, device=device))
        return None if lane is None else lane.comm

    def _lanes(self) -> list[HostLane | GpuLane]:
        return [lane for lane in (self._gpu, self._host) if lane is not None]

    def abort(self) -> None:
        for lane in self._lanes():
            lane.comm.abort()
        self._others.abort()

    def shutdown(self) -> None:
        for lane in self._lanes():
            lane.close()
        self._others.shutdown()

    def getBackendName(self) -> str:
        return "qreduce"

    def get_group_store(self) -> dist.Store:
        return self._store

    def _get_backend(self, device: torch.device) -> Any:
        return _Unsplit(self._others._get_backend(device))

    def _start_coalescing(self, device: torch.device) -> None:
        # The handle that ends it is NCCL's, so our own calls must not outlast it.
        self._is_coalescing = True
        if device.type == "cuda":
            self._others._start_coalescing(device)

    def _end_coalescing(self, device: torch.device) -> dist.Work:
        self._is_coalescing = False
        return (self._others._end_coalescing(device) if device.type == "cuda" else None) or Work([])
