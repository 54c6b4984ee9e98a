"""A communication hook for DistributedDataParallel that quantizes gradients."""

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from .. import _names
from .._communicator import Communicator
from ._group import ProcessGroup
from ._untraced import untraced

_QUANTIZED = (torch.float16, torch.bfloat16, torch.float32)


class QuantizationState:
    """With `error_feedback`, one step's quantization error is added to the next gradient.

    That costs a copy of the gradients. A group that spans nodes stays exact.
    """

    def __init__(
        self, group: dist.ProcessGroup | None = None, codec: str = "q8", error_feedback: bool = True
    ) -> None:
        group = group or dist.group.WORLD
        if not isinstance(group, ProcessGroup):
            raise TypeError('this hook needs a process group with the backend "qreduce"')
        _names.number(_names.CODECS[1:], codec, "codec")
        self.group = group
        self.codec = codec
        self.error_feedback = error_feedback
        self._lost: dict[int, tuple[list[int], Tensor]] = {}

    def reset(self) -> None:
        """Drops the accumulated error. Call it after skipping a step with finite gradients."""
        self._lost.clear()

    def _lost_of(self, bucket: dist.GradBucket) -> Tensor:
        # DDP rebuilds its buckets after the first step.
        layout = [id(parameter) for parameter in bucket.parameters()]
        if bucket.index() not in self._lost or self._lost[bucket.index()][0] != layout:
            self._lost[bucket.index()] = layout, torch.zeros_like(bucket.buffer())
        return self._lost[bucket.index()][1]


@untraced
def quantization_hook(state: QuantizationState, bucket: dist.GradBucket) -> Future[Tensor]:
    """For `model.register_comm_hook(QuantizationState(codec="q4"), quantization_hook)`."""
    gradients, group = bucket.buffer(), state.group
    queue = group._queue_for([gradients]) if gradients.dtype in _QUANTIZED else None
    if queue is None:
        work = group.allreduce([gradients.div_(group.size())])
    else:
        carry = state._lost_of(bucket) if state.error_feedback else None

        def average(comm: Communicator) -> None:
            comm.all_reduce(gradients, op="avg", codec=state.codec, feedback=carry)
            if carry is not None:
                # A step that overflowed is skipped, so none of its error may reach the next.
                carry.masked_fill_(~gradients.sum(dtype=torch.float32).isfinite(), 0)

        opts, scratch = dist.AllreduceOptions(), [] if carry is None else [carry]
        work = group._run(queue, "all_reduce", average, [gradients], [gradients], opts, scratch)
    return work.get_future().then(_first_output)


@untraced
def _first_output(ended: "Future[list[Tensor]]") -> Tensor:
    return ended.value()[0]
