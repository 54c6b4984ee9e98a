"""Argument checks that match Gloo's and NCCL's. As there, a refused call has not begun."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._errors import InvalidArgumentError
from ._tasks import are_alike

Tensors = Sequence[Tensor]


def root(opts: Any, size: int) -> int:
    rank: int = opts.rootRank
    if not 0 <= rank < size:
        raise InvalidArgumentError(f"invalid root rank: {rank}; the group has {size} ranks")
    if getattr(opts, "rootTensor", 0) != 0:
        raise InvalidArgumentError(f"invalid root tensor: {opts.rootTensor}; the list has one")
    return rank


def one_kind(tensors: Tensors) -> None:
    """Checks that all are dense, and have the first one's dtype and device."""
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"a {type(tensor).__name__} is not a tensor")
        if tensor.layout != torch.strided:
            raise InvalidArgumentError(f"a tensor is {tensor.layout}; all must be dense")
        if tensor.dtype != tensors[0].dtype or tensor.device != tensors[0].device:
            one, other = (f"{each.dtype} on {each.device}" for each in (tensors[0], tensor))
            raise InvalidArgumentError(f"one tensor is {one}, and another {other}")


def one_for_each_rank(parts: Tensors, size: int) -> None:
    if len(parts) != size:
        raise InvalidArgumentError(f"the list has {len(parts)} tensors, and the group {size} ranks")


def _only_list(lists: Sequence[Tensors], size: int) -> Tensors:
    if len(lists) != 1:
        raise InvalidArgumentError(f"there are {len(lists)} lists of tensors; there must be one")
    one_for_each_rank(lists[0], size)
    return lists[0]


def _shapes(parts: Tensors, own: Tensor) -> None:
    for part in parts:
        if part.shape != own.shape:
            raise InvalidArgumentError(
                f"a tensor of the list has the shape {tuple(part.shape)}, and this rank's own "
                f"{tuple(own.shape)}"
            )


def roots_list(lists: Sequence[Tensors], own: Tensor, size: int, is_root: bool) -> list[Tensor]:
    """Checks and returns the tensor list of a gather or a scatter, which only the root has."""
    if not is_root:
        if any(len(parts) > 0 for parts in lists):
            raise InvalidArgumentError("only the root may pass a list of tensors")
        return []
    parts = _only_list(lists, size)
    one_kind([own, *parts])
    _shapes(parts, own)
    return list(parts)


def shares(lists: Sequence[Tensors], own: Tensor, rank: int, size: int) -> list[Tensor]:
    """Checks the list of an all-gather or a reduce-scatter. As in NCCL, sizes may vary by rank."""
    parts = _only_list(lists, size)
    one_kind([own, *parts])
    # NCCL counts values, and Gloo compares shapes.
    if own.is_cpu or parts[rank].numel() != own.numel():
        _shapes(parts if are_alike(parts) else [parts[rank]], own)
    return list(parts)


def _holds_all(whole: Tensor, own: Tensor, size: int) -> bool:
    if whole.numel() != size * own.numel():
        return False
    if not own.is_cpu or whole.dim() <= 1:
        return True
    # A rank's part must be whole rows, and have their shape unless it is flat or stacked.
    rows, *row = whole.shape
    is_flat_or_stacked = own.dim() <= 1 or whole.shape == (size, *own.shape)
    return bool(rows % size == 0 and (is_flat_or_stacked or own.shape == (rows // size, *row)))


def wholes(all_ranks: Tensors, owns: Tensors, size: int) -> None:
    """Checks that each of `all_ranks` holds `size` of its partner in `owns`, along dimension 0."""
    if len(all_ranks) != len(owns):
        raise InvalidArgumentError(f"one list has {len(all_ranks)} tensors, and one {len(owns)}")
    for whole, own in zip(all_ranks, owns, strict=True):
        one_kind([own, whole])
        if own.device != owns[0].device:
            raise InvalidArgumentError(f"tensors are on {owns[0].device} and on {own.device}")
        if not _holds_all(whole, own, size):
            raise InvalidArgumentError(
                f"the shape {tuple(whole.shape)} does not hold {size} ranks' {tuple(own.shape)}"
            )


def splits(tensor: Tensor, rows: Sequence[int], size: int, role: str) -> None:
    """Checks the split sizes of an all-to-all's input or output. Empty `rows` means equal parts."""
    if tensor.dim() == 0:
        raise InvalidArgumentError(f"{role} has no dimension to split")
    length = tensor.shape[0]
    if not rows and length % size != 0:
        raise InvalidArgumentError(f"{size} ranks cannot share the {length} rows of {role}")
    if rows and (len(rows) != size or min(rows) < 0 or sum(rows) != length):
        raise InvalidArgumentError(
            f"{list(rows)} does not split the {length} rows of {role} among {size} ranks"
        )
