"""The custom operators that a communicator's methods become under torch.compile."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch._library.effects import EffectType

from . import _calls, _names
from ._calls import Call, Norm
from ._errors import InvalidArgumentError
from ._membership import Membership, by_id


def _find(comm: int) -> Membership:
    if comm not in by_id:
        raise InvalidArgumentError("the communicator of this compiled function is gone")
    return by_id[comm]


def collective(
    values: Tensor,
    comm: int,
    shape: Sequence[int],
    dtype: torch.dtype,
    what: int,
    op: str,
    codec: str,
    root: int,
    dim: int,
    saturate: bool,
    split_k: bool,
    send_counts: Sequence[int] | None,
    receive_counts: Sequence[int] | None,
) -> Tensor:
    found, out = _find(comm), values.new_empty(shape, dtype=dtype)
    call = Call(what, op, codec, root, dim, saturate, split_k, send_counts, receive_counts)
    _calls.run(found._member, found._place, call, values, out, None)
    return out


def _trace_collective(
    values: Tensor, comm: int, shape: Sequence[int], dtype: torch.dtype, *_: object
) -> Tensor:
    return values.new_empty(shape, dtype=dtype)


def all_reduce_norm(
    values: Tensor,
    residual: Tensor,
    weight: Tensor,
    epsilon: float,
    fp8_scale: Tensor | None,
    comm: int,
    dtype: torch.dtype,
    codec: str,
    saturate: bool,
    split_k: bool,
) -> tuple[Tensor, Tensor]:
    found = _find(comm)
    out, sums = _trace_norm(values, residual, weight, epsilon, fp8_scale, comm, dtype)
    call = Call(_names.ALL_REDUCE, codec=codec, saturate=saturate, split_k=split_k)
    norm = Norm(residual, weight, epsilon, sums, fp8_scale)
    _calls.run_norm(found._member, found._place, call, norm, values, out, None)
    return out, sums


def _trace_norm(
    values: Tensor,
    residual: Tensor,
    weight: Tensor,
    epsilon: float,
    fp8_scale: Tensor | None,
    comm: int,
    dtype: torch.dtype,
    *_: object,
) -> tuple[Tensor, Tensor]:
    return residual.new_empty(residual.shape, dtype=dtype), residual.new_empty(residual.shape)


for _real, _fake in ((collective, _trace_collective), (all_reduce_norm, _trace_norm)):
    _operator = torch.library.custom_op(f"qreduce::{_real.__name__}", _real, mutates_args=())
    _operator.register_fake(_fake)
    # Peers wait for each call, so the compiler may neither drop one nor swap two.
    _operator.register_effect(EffectType.ORDERED)
