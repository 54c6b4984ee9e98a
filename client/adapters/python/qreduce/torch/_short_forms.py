"""The "short forms" of a group's methods: overloads that take plain values in place of options.

Each function named for a collective has the short signature, and returns the arguments of the long
form, which takes an options object.
"""

import functools
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch.distributed.distributed_c10d import AllgatherOptions

from ._untraced import untraced

Tensors = list[Tensor]
Timeout = timedelta | None
Arguments = tuple[Any, ...]
Method = Callable[..., Any]

_OPTIONS = (
    AllgatherOptions,
    dist.AllreduceOptions,
    dist.AllToAllOptions,
    dist.BarrierOptions,
    dist.BroadcastOptions,
    dist.GatherOptions,
    dist.ReduceOptions,
    dist.ReduceScatterOptions,
    dist.ScatterOptions,
)


def formerly(**new_names: str) -> Callable[[Method], Method]:
    """Also accepts the keyword names of earlier qreduce releases. Pass them as old="new"."""

    def decorate(method: Method) -> Method:
        @untraced
        @functools.wraps(method)
        def renamed(*arguments: Any, **named: Any) -> Any:
            return method(*arguments, **{new_names.get(key, key): named[key] for key in named})

        return renamed

    return decorate


def value_for_options(method: Method) -> Method:
    """Accepts an op or a root as `opts=`, or after `opts` of None, as earlier releases did."""

    @untraced
    @functools.wraps(method)
    def moved(group: object, *arguments: Any, **named: Any) -> Any:
        match arguments:
            case (tensors, None, value) if not isinstance(value, timedelta | None):
                arguments = tensors, value
        if not isinstance(named.get("opts"), _OPTIONS):
            value = named.pop("opts", None)
            arguments += () if value is None else (value,)
        return method(group, *arguments, **named)

    return moved


def also(short_form: Callable[..., Arguments]) -> Callable[[Method], Method]:
    """A decorator that lets a method also be called with the signature of `short_form`."""

    def decorate(long_form: Method) -> Method:
        @untraced
        @functools.wraps(long_form)
        def either(group: object, *arguments: Any, **named: Any) -> Any:
            if (
                (arguments and isinstance(arguments[-1], _OPTIONS))
                or "opts" in named
                or all(isinstance(one, list | tuple) for one in (*arguments, *named.values()))
            ):
                return long_form(group, *arguments, **named)
            return long_form(group, *short_form(*arguments, **named))

        return either

    return decorate


def _options(kind: Callable[[], Any], **fields: object) -> Any:
    opts = kind()
    for name, value in fields.items():
        if value is not None:
            setattr(opts, name, value)
    return opts


def listed(tensors: Tensor | Tensors) -> Tensors:
    return [tensors] if isinstance(tensors, Tensor) else tensors


def allreduce(
    tensor: Any = None, op: Any = None, timeout: Timeout = None, *, tensors: Any = None
) -> Arguments:
    opts = _options(dist.AllreduceOptions, reduceOp=op, timeout=timeout)
    return listed(tensors if tensor is None else tensor), opts


def reduce(tensor: Tensor, root: int, op: Any = None, timeout: Timeout = None) -> Arguments:
    return [tensor], _options(dist.ReduceOptions, rootRank=root, reduceOp=op, timeout=timeout)


def broadcast(
    tensor: Any = None, root: int = 0, timeout: Timeout = None, *, tensors: Any = None
) -> Arguments:
    opts = _options(dist.BroadcastOptions, rootRank=root, timeout=timeout)
    return listed(tensors if tensor is None else tensor), opts


def allgather(output_tensors: Tensors, input_tensor: Tensor, timeout: Timeout = None) -> Arguments:
    return [output_tensors], [input_tensor], _options(AllgatherOptions, timeout=timeout)


def gather(
    output_tensors: Tensors, input_tensor: Tensor, root: int, timeout: Timeout = None
) -> Arguments:
    opts = _options(dist.GatherOptions, rootRank=root, timeout=timeout)
    return [output_tensors] if output_tensors else [], [input_tensor], opts


def scatter(
    output_tensor: Tensor, input_tensors: Tensors, root: int, timeout: Timeout = None
) -> Arguments:
    opts = _options(dist.ScatterOptions, rootRank=root, timeout=timeout)
    return [output_tensor], [input_tensors] if input_tensors else [], opts


def reduce_scatter(
    output: Tensor, input: Tensors, op: Any = None, timeout: Timeout = None
) -> Arguments:
    return [output], [input], _options(dist.ReduceScatterOptions, reduceOp=op, timeout=timeout)


def alltoall_base(
    output: Tensor,
    input: Tensor,
    output_split_sizes: list[int],
    input_split_sizes: list[int],
    timeout: Timeout = None,
) -> Arguments:
    opts = _options(dist.AllToAllOptions, timeout=timeout)
    return output, input, output_split_sizes, input_split_sizes, opts


def barrier(timeout: Timeout = None) -> Arguments:
    return (_options(dist.BarrierOptions, timeout=timeout),)
