"""Dispatch and combine as PyTorch operators, for gradients and for torch.compile.

`layout` is `Experts._layout()`. It is an argument since the compiler caches graphs by those.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _ordered
from ._errors import InvalidArgumentError, UnsupportedError
from ._experts import Experts, by_id, new_outputs
from ._names import BOTH_HALVES, SEND_HALF


def _find(experts: int, for_weights: bool = False) -> Experts:
    if experts not in by_id:
        raise InvalidArgumentError("the experts of this compiled function or gradient are gone")
    return by_id[experts]._for_weights if for_weights else by_id[experts]


@torch.library.custom_op("qreduce::dispatch", mutates_args=())
def dispatch(
    x: Tensor,
    ids: Tensor,
    experts: int,
    layout: Sequence[int],
    codec: str,
    half: int,
    fp8: bool,
    zeroes: bool,
    for_weights: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    rows, scales, counts, table = _find(experts, for_weights)._run_dispatch(
        x, ids, codec, fp8, half, zeroes
    )
    return rows, scales, counts, table


@torch.library.custom_op("qreduce::combine", mutates_args=())
def combine(
    rows: Tensor,
    weights: Tensor,
    table: Tensor,
    ids: Tensor,
    experts: int,
    layout: Sequence[int],
    codec: str,
    half: int,
    for_weights: bool,
) -> Tensor:
    out: Tensor = _find(experts, for_weights)._run_combine(rows, table, weights, codec, half)
    return out


@torch.library.custom_op("qreduce::start_dispatch", mutates_args=())
def start_dispatch(x: Tensor, ids: Tensor, experts: int, codec: str, fp8: bool) -> None:
    _find(experts)._run_dispatch(x, ids, codec, fp8, SEND_HALF, False)


@torch.library.custom_op("qreduce::start_combine", mutates_args=())
def start_combine(rows: Tensor, table: Tensor, weights: Tensor, experts: int, codec: str) -> None:
    _find(experts)._run_combine(rows, table, weights, codec, SEND_HALF)


def _trace_dispatch(x: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    _, _, layout, _, _, fp8, _, _ = arguments
    return new_outputs(x, layout, str(x.dtype).removeprefix("torch."), fp8, False)


def _trace_combine(rows: Tensor, weights: Tensor, *_: object) -> Tensor:
    return rows.new_empty((weights.shape[0], rows.shape[2]))


def _once_for_each_row(ids: Tensor) -> Tensor:
    """Weights of 1, but of 0 where a token names an expert again, and so shares a row."""
    return (~(ids[:, :, None] == ids[:, None, :]).tril(-1).any(2)).float()


def _keep_dispatch(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    _, ids, *ctx.how, _, ctx.fp8, _, _ = inputs
    ctx.experts = by_id.get(ctx.how[0])
    ctx.save_for_backward(ids, output[3])


def _reverse_dispatch(ctx: Any, rows: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    if ctx.fp8:
        raise UnsupportedError("FP8 rows have no gradient; to train, dispatch with a codec")
    ids, table = ctx.saved_tensors
    x = combine(rows, _once_for_each_row(ids), table, ids, *ctx.how, BOTH_HALVES, False)
    return x, *[None] * 8


def _keep_combine(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    rows, weights, _, ids, *ctx.how, _, _ = inputs
    ctx.experts = by_id.get(ctx.how[0])
    ctx.save_for_backward(rows, weights, ids)


def _reverse_combine(ctx: Any, out: Tensor) -> tuple[Tensor | None, ...]:
    """The same ids put each token's gradient, and then its ids and weights, in its rows."""
    (rows, weights, ids), (experts, layout, codec) = ctx.saved_tensors, ctx.how
    gradients = dispatch(out, ids, experts, layout, codec, BOTH_HALVES, False, True, False)[
        0
    ].float()
    choices = torch.cat([ids.float(), weights], 1)
    how = experts, layout, "exact", BOTH_HALVES
    arrived, _, _, table = dispatch(choices, ids, *how, False, True, True)
    row_ids, row_weights = arrived.chunk(2, 2)
    own = torch.arange(layout[0], layout[0] + layout[1], device=rows.device)
    is_own = row_ids == own[:, None, None]
    of_rows = gradients * torch.where(is_own, row_weights, 0).sum(2, keepdim=True)
    products = torch.where(is_own, (gradients * rows).sum(2, keepdim=True), 0)
    of_weights = combine(products.repeat(1, 1, 2), _once_for_each_row(ids), table, ids, *how, True)
    return of_rows.to(rows.dtype), of_weights.chunk(2, 1)[0], *[None] * 7


_ordered.register(dispatch, _trace_dispatch)
_ordered.register(combine, _trace_combine)
for _operator in (start_dispatch, start_combine):
    _ordered.register(_operator, lambda *_: None)
dispatch.register_autograd(_reverse_dispatch, setup_context=_keep_dispatch)
combine.register_autograd(_reverse_combine, setup_context=_keep_combine)
