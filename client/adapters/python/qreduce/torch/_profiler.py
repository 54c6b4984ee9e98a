"""A call's range in torch.profiler, named "qreduce:all_reduce" and so on."""

import contextlib
import threading
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.futures import Future

is_on = torch.autograd._profiler_enabled


class Range:
    """A profiler range around one call.

    On the CPU it ends on another thread, which makes it an asynchronous event, like Gloo's. On a
    GPU it covers the launches, so that the profiler attributes the kernels to it.
    """

    def __init__(self, title: str, inputs: Sequence[Tensor], on_gpu: bool) -> None:
        self._record = torch.autograd._record_function_with_args_enter(f"qreduce:{title}", *inputs)
        self._thread = threading.get_ident()
        self._ended: Future[None] | None = None
        if on_gpu:
            # Kernels are attributed only to an operator, and through it to enclosing ranges.
            self._launches = torch._C._profiler._RecordFunctionFast("qreduce_launch")
            self._launches.__enter__()
        else:
            self._ended = Future()
            # This carries the profiler's thread-local state to the thread that ends the range.
            end_with = torch.ops.profiler._call_end_callbacks_on_jit_fut._RecordFunction
            end_with(self._record, self._ended)

    def end(self) -> None:
        if self._ended is None:
            self._launches.__exit__(None, None, None)
            torch.autograd._record_function_with_args_exit(self._record)
        elif threading.get_ident() != self._thread:
            self._ended.set_result(None)
        else:
            other = threading.Thread(target=self._ended.set_result, args=(None,))
            other.start()
            other.join()


@contextlib.contextmanager
def marked(title: str, inputs: Sequence[Tensor]) -> Iterator[None]:
    if not is_on():
        yield
        return
    started = Range(title, inputs, bool(inputs) and inputs[0].is_cuda)
    try:
        yield
    finally:
        started.end()
