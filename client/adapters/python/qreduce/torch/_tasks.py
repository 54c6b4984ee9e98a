"""torch.distributed's collectives in qreduce's terms. Each is a task for a queue."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from .._arrays import arrived
from .._communicator import Communicator
from .._plain import DTYPE_NUMBERS

OPS = {
    ReduceOp.SUM: "sum",
    ReduceOp.AVG: "avg",
    ReduceOp.MIN: "min",
    ReduceOp.MAX: "max",
    ReduceOp.PRODUCT: "prod",
    ReduceOp.PREMUL_SUM: "sum",
}
# Reductions of bool, run on uint8. PyTorch's sum of bools is a logical "or".
_LOGIC = {"sum": "max", "max": "max", "min": "min", "prod": "min"}


class Reduction:
    """A ReduceOp on a dtype. `name` is qreduce's name for it, or empty if it is unsupported."""

    def __init__(self, op: Any, dtype: torch.dtype) -> None:
        kind = op.op
        self._is_logic = dtype == torch.bool
        self._factor = op.__getstate__()[1] if kind == ReduceOp.PREMUL_SUM else None
        self.name = OPS.get(kind, "")
        if dtype not in DTYPE_NUMBERS:
            self.name = _LOGIC.get(self.name, "") if self._is_logic else ""
        if self._factor is not None and not dtype.is_floating_point:
            self.name = ""

    def sides(self, values: Tensor, out: Tensor) -> tuple[Tensor, Tensor]:
        if self._factor is not None:
            return (values.detach() * self._factor).to(values.dtype), out
        return (
            (values.view(torch.uint8), out.view(torch.uint8)) if self._is_logic else (values, out)
        )

    def all_reduce(self, comm: Communicator, tensors: Sequence[Tensor]) -> None:
        # Memory that is listed twice must not be reduced twice.
        sources = [one.detach().clone() for one in tensors] if _overlap(tensors) else tensors
        for values, out in zip(sources, tensors, strict=True):
            comm.all_reduce(*self.sides(values, out), op=self.name)

    def reduce(self, comm: Communicator, values: Tensor, out: Tensor, root: int) -> None:
        comm.reduce(*self.sides(values, out), op=self.name, root=root)

    def scatter(self, comm: Communicator, whole: Tensor, out: Tensor) -> None:
        comm.reduce_scatter(*self.sides(whole.detach().reshape(-1), out), op=self.name)

    def scatter_list(self, comm: Communicator, parts: Sequence[Tensor], out: Tensor) -> None:
        if are_alike(parts):
            return self.scatter(comm, _joined(parts), out)
        for root, part in enumerate(parts):
            self.reduce(comm, part, out if root == comm.rank else part, root)


def are_alike(parts: Sequence[Tensor]) -> bool:
    return all(part.numel() == parts[0].numel() for part in parts)


def _overlap(tensors: Sequence[Tensor]) -> bool:
    if len(tensors) == 1:
        return False
    spans = sorted(_span(arrived(tensor)) for tensor in tensors if tensor.numel() > 0)
    return any(start < end for (_, end), (start, _) in pairwise(spans))


def _span(tensor: Tensor) -> tuple[int, int]:
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    last, start = sum((size - 1) * stride for size, stride in axes), tensor.data_ptr()
    return start, start + (last + 1) * tensor.element_size()


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat([part.detach().reshape(-1) for part in parts])


def _deal(whole: Tensor, parts: Sequence[Tensor]) -> None:
    for part, values in zip(parts, whole.split([part.numel() for part in parts]), strict=True):
        part.detach().copy_(values.view(part.shape))


def all_gather(comm: Communicator, parts: Sequence[Tensor], wholes: Sequence[Tensor]) -> None:
    # Gathered tensors are weights and activations, so the group's codec for sums must not apply.
    for part, whole in zip(parts, wholes, strict=True):
        comm.all_gather(part, whole, codec="exact")


def all_gather_list(comm: Communicator, own: Tensor, parts: Sequence[Tensor]) -> None:
    if are_alike(parts):
        return _deal(comm.all_gather(own.detach().reshape(-1), codec="exact"), parts)
    for root, part in enumerate(parts):
        comm.broadcast(own if root == comm.rank else part, part, root=root)


def gather(comm: Communicator, own: Tensor, parts: Sequence[Tensor], root: int) -> None:
    if (whole := comm.gather(own.detach().reshape(-1), root=root)) is not None:
        _deal(whole, parts)


def scatter(comm: Communicator, parts: Sequence[Tensor], out: Tensor, root: int) -> None:
    comm.scatter(_joined(parts) if parts else None, out, root=root)


def all_to_all_lists(
    comm: Communicator, sends: Sequence[Tensor], receives: Sequence[Tensor]
) -> None:
    whole = comm.all_to_all(
        _joined(sends),
        send_counts=[part.numel() for part in sends],
        receive_counts=[part.numel() for part in receives],
    )
    _deal(whole, receives)


def all_to_all(
    comm: Communicator, values: Tensor, out: Tensor, sends: Sequence[int], receives: Sequence[int]
) -> None:
    if not sends and not receives:
        comm.all_to_all(values, out)
        return
    comm.all_to_all(
        values,
        out,
        send_counts=sends or [len(values) // comm.world] * comm.world,
        receive_counts=receives or [len(out) // comm.world] * comm.world,
    )
