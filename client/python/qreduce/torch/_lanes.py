"""Where a group's calls run on each kind of device, and the handles of those that are under way."""

import atexit
import contextlib
import queue
import threading
import time
import warnings
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from .._communicator import Communicator
from .._errors import Error, TimeoutError

Task = Callable[[Communicator], object]

# A shorter call takes less time than its way to another stream.
_OVERLAP_BYTES = 1 << 20
_POLL_SECONDS = 50e-6
_EXIT_GRACE_SECONDS = 2


class Work(dist.Work):
    """A call that has ended."""

    def __init__(self, outputs: list[Tensor]) -> None:
        super().__init__()
        self._outputs = outputs

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def exception(self) -> BaseException | None:
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def synchronize(self) -> None:
        self.wait()

    def result(self) -> list[Tensor]:
        return self._outputs

    def get_future(self) -> "Future[list[Tensor]]":
        future: Future[list[Tensor]] = Future()
        future.set_result(self._outputs)
        return future


class _HostWork(Work):
    def __init__(self, outputs: list[Tensor], comm: Communicator) -> None:
        super().__init__(outputs)
        self._comm = comm
        self._ended = threading.Event()
        self._failure: BaseException | None = None
        self._end: Future[None] = Future()

    def end(self, failure: BaseException | None) -> None:
        self._failure = failure
        self._ended.set()
        self._end.set_result(None)

    def wait(self, timeout: timedelta | None = None) -> bool:
        try:
            has_ended = self._ended.wait(timeout.total_seconds() if timeout else None)
        except KeyboardInterrupt:
            self._comm.abort()
            raise
        if not has_ended:
            raise TimeoutError(f"the call has not ended within {timeout}")
        if self._failure is not None:
            raise self._failure
        return True

    def is_completed(self) -> bool:
        return self._ended.is_set()

    def exception(self) -> BaseException | None:
        return self._failure

    def get_future(self) -> "Future[list[Tensor]]":
        # Only what a callback raises reaches C++ as an error.
        def outputs(_: object) -> list[Tensor]:
            self.wait()
            return self._outputs

        return self._end.then(outputs)


class _GpuWork(Work):
    def __init__(self, outputs: list[Tensor], comm: Communicator, stream: Any) -> None:
        super().__init__(outputs)
        self._comm = comm
        self._stream = stream
        self._event = stream.record_event()

    def wait(self, timeout: timedelta | None = None) -> bool:
        """As with NCCL, it holds the current stream; the thread too, if there is a timeout."""
        deadline = time.monotonic() + timeout.total_seconds() if timeout else None
        while deadline is not None and not self._event.query():
            if time.monotonic() > deadline:
                raise TimeoutError(f"the call has not ended within {timeout}")
            time.sleep(_POLL_SECONDS)
        if (
            torch._C._cuda_getCurrentRawStream(self._stream.device_index)
            != self._stream.cuda_stream
        ):
            torch.cuda.current_stream(self._stream.device).wait_event(self._event)
        self._comm.check()
        return True

    def is_completed(self) -> bool:
        return bool(self._event.query())

    def exception(self) -> BaseException | None:
        try:
            self._comm.check()
        except Error as failure:
            return failure
        return None

    def get_future(self) -> "Future[list[Tensor]]":
        future: Future[list[Tensor]] = Future(devices=[self._stream.device])
        with torch.cuda.stream(self._stream):
            future.set_result(self._outputs)
        return future


class HostLane:
    """Asynchronous calls go to a thread. The others do too, while it has work."""

    def __init__(self, comm: Communicator) -> None:
        self.comm = comm
        self._queue: queue.Queue[tuple[Task, _HostWork] | None] = queue.Queue()
        self._thread: threading.Thread | None = None
        self._is_closing = False

    def is_free(self) -> bool:
        return self._queue.unfinished_tasks == 0

    def run(self, task: Task, inputs: list[Tensor], outputs: list[Tensor], later: bool) -> Work:
        if not later and self.is_free():
            task(self.comm)
            return Work(outputs)
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name="qreduce", daemon=True)
            self._thread.start()
            atexit.register(self._end_at_exit)
        work = _HostWork(outputs, self.comm)
        self._queue.put((task, work))
        # A future's callback runs on the lane's thread, and may go on to wait for this call.
        while threading.current_thread() is self._thread and not work.is_completed():
            self._serve_one()
        if not later:
            work.wait()
        return work

    def _serve(self) -> None:
        while not (self._is_closing and self.is_free()):
            self._serve_one()

    def _serve_one(self) -> None:
        queued = self._queue.get()
        if queued is None:
            self._is_closing = True
            return self._queue.task_done()
        failure = None
        try:
            # It may write to tensors that were made in this mode.
            with torch.inference_mode():
                queued[0](self.comm)
        except Exception as raised:
            failure = raised
        self._queue.task_done()
        queued[1].end(failure)

    def _end_at_exit(self) -> None:
        # Leaving waits for the call that is under way, whose peers may never come.
        deadline = time.monotonic() + _EXIT_GRACE_SECONDS
        while not self.is_free() and time.monotonic() < deadline:
            time.sleep(0.01)
        if not self.is_free():
            self.comm.abort()
        self.close()

    def close(self) -> None:
        if self._thread is not None:
            atexit.unregister(self._end_at_exit)
            self._queue.put(None)
            self._thread.join()
        self.comm.close()


class GpuLane:
    """Long asynchronous calls go to a stream of the lane's own, and so run beside compute."""

    def __init__(self, comm: Communicator) -> None:
        self.comm = comm
        self.ordinal = comm.info.ordinal
        self._stream = torch.cuda.Stream(self.ordinal, priority=-1)
        self._known: dict[int, Any] = {}

    def _current_stream(self) -> Any:
        handle = torch._C._cuda_getCurrentRawStream(self.ordinal)
        if handle not in self._known:
            self._known[handle] = torch.cuda.current_stream(self.ordinal)
        return self._known[handle]

    def run(self, task: Task, inputs: list[Tensor], outputs: list[Tensor], later: bool) -> Work:
        if not later or sum(tensor.nbytes for tensor in (*inputs, *outputs)) < _OVERLAP_BYTES:
            task(self.comm)
            return _GpuWork(outputs, self.comm, self._current_stream())
        self._stream.wait_stream(self._current_stream())
        for tensor in (*inputs, *outputs):
            tensor.record_stream(self._stream)
        with torch.cuda.stream(self._stream):
            task(self.comm)
        return _GpuWork(outputs, self.comm, self._stream)

    def synchronize(self) -> None:
        self.comm.synchronize(self._stream.cuda_stream)
        self.comm.synchronize()

    def close(self) -> None:
        # Nothing else may tell of a failure in the last call.
        with contextlib.closing(self.comm):
            try:
                self.synchronize()
            except Error as failure:
                warnings.warn(f"qreduce: the group had failed: {failure}", stacklevel=1)
