"""The fast path of a communicator's all-reduce: contiguous tensors, and no option but a codec."""

from typing import Any

import torch
from torch import Tensor, strided
from torch.compiler import is_compiling

from ._arrays import HOST
from ._membership import Membership
from ._names import ALL_REDUCE, CODECS, DTYPES, OPS
from ._native import submit

DTYPE_NUMBERS = {getattr(torch, name): number for number, name in enumerate(DTYPES)}
_OPS = {name: number for number, name in enumerate(OPS)}
_CODECS = {name: number for number, name in enumerate(CODECS)}


def _is_plain(tensor: Any, ordinal: int) -> Any:
    return (
        type(tensor) is Tensor
        and tensor.layout is strided
        and (tensor.is_cpu if ordinal == HOST else tensor.get_device() == ordinal)
        and tensor.is_contiguous()
        and not tensor.is_neg()
    )


def all_reduce(comm: Membership, values: Any, out: Any, op: str, codec: str) -> bool:
    """False if it did nothing. The general path then makes the call, or says what is wrong."""
    if is_compiling():
        return False
    member, ordinal = comm._member, comm._place.ordinal
    try:
        if not _is_plain(values, ordinal):
            return False
        dtype, shape, source = values.dtype, values.shape, values.data_ptr()
        if out is values:
            target = source
        elif _is_plain(out, ordinal) and out.dtype is dtype and out.shape == shape:
            target = out.data_ptr()
        else:
            return False
        kind, how, code = DTYPE_NUMBERS[dtype], _OPS[op], _CODECS[codec]
    except (KeyError, TypeError, RuntimeError):
        return False
    stream = 0 if ordinal == HOST else torch._C._cuda_getCurrentRawStream(ordinal)
    row_length = shape[-1] if len(shape) > 1 and codec != "exact" else 0
    submit(member, stream, ALL_REDUCE, kind, how, code, source, target, shape.numel(), row_length)
    return True
