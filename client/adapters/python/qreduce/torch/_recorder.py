"""The flight recorder's ring of the last calls.

PyTorch's own ring can be written only from C++, so this one is kept beside it.
"""

import collections
import contextlib
import functools
import itertools
import os
import sys
import threading
import time
import weakref
from collections.abc import Sequence
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor

from .._communicator import Communicator
from .._errors import Error

Shapes = Sequence[tuple[torch.Size, torch.dtype]]
Stack = list[tuple[CodeType, int]]
# The time, log, number, title, inputs, outputs, whether on a GPU, timeout, thread and stack.
Entry = tuple[int, "Log", int, str, Shapes, Shapes, bool, float, int, Stack | None]

_DEFAULT_ENTRIES = 2000
# Log ids start well above those that PyTorch gives Gloo's and NCCL's groups.
_ids = itertools.count(1 << 16)


def setting(*names: str) -> str | None:
    return next((os.environ[name] for name in names if os.environ.get(name)), None)


@functools.cache
def _asked_entries() -> int | None:
    asked = setting("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
    return None if asked is None else max(int(asked), 0)


@functools.cache
def ring() -> "collections.deque[Entry]":
    asked = _asked_entries()
    return collections.deque(maxlen=_DEFAULT_ENTRIES if asked is None else asked)


def shapes(tensors: Sequence[Tensor]) -> Shapes:
    return [(tensor.shape, tensor.dtype) for tensor in tensors]


def _callers() -> Stack:
    stack, frame = [], sys._getframe()
    caller: FrameType | None = frame.f_back
    while caller is not None:
        if not caller.f_globals.get("__name__", "").startswith("qreduce."):
            stack.append((caller.f_code, caller.f_lineno))
        caller = caller.f_back
    return stack


class Log:
    """Numbers one group's calls, and tracks the last that has succeeded on each device."""

    def __init__(self, name: str, global_ranks: list[int], global_rank: int) -> None:
        self.id = next(_ids)
        self.name, self.description = name, ""
        self.global_ranks, self.global_rank = global_ranks, global_rank
        # Stacks and GPU events cost more than a short call, so they are taken only on request.
        self.is_detailed = bool(_asked_entries())
        self.calls = self.host_done = self.gpu_done = 0
        self.last_stream = 0
        self._last_on_gpu = 0
        self._gpu: weakref.ref[Communicator] | None = None
        self._events: collections.deque[tuple[int, Any]] = collections.deque()
        self._append = ring().append

    def add(self, title: str, inputs: Shapes, outputs: Shapes, on_gpu: bool, timeout: float) -> int:
        self.calls = number = self.calls + 1
        if on_gpu:
            self._last_on_gpu = number
        stack, thread = _callers() if self.is_detailed else None, threading.get_ident()
        self._append(
            (time.time_ns(), self, number, title, inputs, outputs, on_gpu, timeout, thread, stack)
        )
        return number

    def watch(self, gpu: Communicator) -> None:
        self._gpu = weakref.ref(gpu)

    def launched(self, number: int, stream: int, event: Any) -> None:
        self.last_stream = stream
        if self.is_detailed and not torch.cuda.is_current_stream_capturing():
            self._events.append((number, event))
            self.poll_gpu()

    def poll_gpu(self) -> None:
        """Advances `gpu_done`, without waiting."""
        comm, done = self._gpu() if self._gpu else None, self.gpu_done
        if comm is None or torch.cuda.is_current_stream_capturing():
            return
        # IndexError: a dump on another thread may pop the events first.
        with contextlib.suppress(Error, IndexError):
            while self._events and self._events[0][1].query():
                done = self._events.popleft()[0]
            if not self.is_detailed:
                last, gpu = self._last_on_gpu, comm.info.ordinal
                done = last if _stream(self.last_stream, gpu).query() else done
            # A failed call completes its event too, so check before counting it as done.
            comm.check()
            self.gpu_done = done


def _stream(handle: int, gpu: int) -> Any:
    return torch.cuda.ExternalStream(handle, gpu) if handle else torch.cuda.default_stream(gpu)
