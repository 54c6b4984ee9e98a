"""A communication hook for DistributedDataParallel that quantizes gradients."""

import secrets

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from .. import _names
from .._communicator import Communicator
from ._group import ProcessGroup
from ._untraced import untraced

_BLOCK_VALUES = 256
_QUANTIZED = (torch.float16, torch.bfloat16, torch.float32)


class QuantizationState:
    """With `error_feedback`, one step's quantization error is added to the next gradient.

    That costs a float32 for each parameter. A group that spans nodes stays exact.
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
        self._alone: Communicator | None = None

    def reset(self) -> None:
        """Drops the accumulated error. Call it after skipping a step with finite gradients."""
        self._lost.clear()

    def _lost_of(self, bucket: dist.GradBucket) -> Tensor:
        # DDP rebuilds its buckets after the first step.
        layout = [id(parameter) for parameter in bucket.parameters()]
        if bucket.index() not in self._lost or self._lost[bucket.index()][0] != layout:
            gradients = bucket.buffer()
            count = len(gradients) + -len(gradients) % (_BLOCK_VALUES * self.group.size())
            self._lost[bucket.index()] = layout, gradients.new_zeros(count, dtype=torch.float32)
        return self._lost[bucket.index()][1]

    def _average_with_feedback(self, comm: Communicator, gradients: Tensor, lost: Tensor) -> None:
        if self._alone is None:
            name = f"torch-hook-{secrets.token_hex(16)}"
            device, backend = gradients.device, comm.info.backend
            self._alone = Communicator(name, 0, 1, device=device, backend=backend)
        lost[: len(gradients)] += gradients
        share = comm.reduce_scatter(lost, codec=self.codec)
        sums = comm.all_gather(share, codec=self.codec)
        # A rank's error is that of quantizing the shares that it sends, and its own sum. An
        # all-gather in a group of one rank is a round trip through the codec.
        lost -= self._alone.all_gather(lost, codec=self.codec)
        torch.sub(share, sums.chunk(comm.world)[comm.rank], out=lost.chunk(comm.world)[comm.rank])
        # A step that overflowed is skipped, so its error must not carry over to the next.
        lost.masked_fill_(~sums.isfinite().all(), 0)
        gradients.copy_(sums[: len(gradients)].div_(comm.world))


@untraced
def quantization_hook(state: QuantizationState, bucket: dist.GradBucket) -> Future[Tensor]:
    """For `model.register_comm_hook(QuantizationState(codec="q4"), quantization_hook)`."""
    gradients, group = bucket.buffer(), state.group
    queue = group._queue_for([gradients]) if gradients.dtype in _QUANTIZED else None
    if queue is None:
        work = group.allreduce([gradients.div_(group.size())])
    else:
        lost = [state._lost_of(bucket)] if state.error_feedback else []

        def average(comm: Communicator) -> None:
            if lost:
                state._average_with_feedback(comm, gradients, *lost)
            else:
                comm.all_reduce(gradients, op="avg", codec=state.codec)

        opts = dist.AllreduceOptions()
        work = group._run(queue, "all_reduce", average, [gradients], [gradients], opts, lost)
    return work.get_future().then(_first_output)


@untraced
def _first_output(ended: "Future[list[Tensor]]") -> Tensor:
    return ended.value()[0]
