"""Dispatch and combine for a mixture of experts."""

import itertools
import sys
import weakref
from collections.abc import Callable
from functools import cached_property, partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from . import _calls, _names, _native
from ._arrays import Operand, current_stream, is_tensor, is_traced, new_array
from ._errors import InvalidArgumentError
from ._membership import Membership
from ._names import BOTH_HALVES, RECEIVE_HALF, SEND_HALF

FP8_GROUP = 128

_ids = itertools.count()
by_id: "weakref.WeakValueDictionary[int, Experts]" = weakref.WeakValueDictionary()


class Route(NamedTuple):
    """What `combine` needs to know of a dispatch."""

    table: Any
    ids: Any


Dispatched = tuple[Any, Any, Route]


def _dtype_name(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    return name if name in _names.DTYPES or name != str(dtype) else np.dtype(dtype).name


def _records_gradients(array: object) -> bool:
    return is_tensor(array) and bool(sys.modules["torch"].is_grad_enabled())


def _needs_operator(*arrays: Any) -> bool:
    return is_traced(arrays[0]) or (
        _records_gradients(arrays[0]) and any(array.requires_grad for array in arrays)
    )


class Experts:
    """From `Communicator.experts`. Its calls are collective, and use the current stream.

    It may serve every layer of a model, but has one call under way at a time.
    """

    def __init__(
        self,
        comm: Membership,
        num_experts: int,
        max_tokens: int,
        hidden: int,
        top_k: int,
        dtype: Any,
        capacity: int | None,
    ) -> None:
        self.num_experts, self.max_tokens, self.hidden = num_experts, max_tokens, hidden
        self.top_k, self.dtype = top_k, _dtype_name(dtype)
        self.local_experts = num_experts // comm.world
        self.first_expert = comm.rank * self.local_experts
        self.capacity = comm.world * max_tokens if capacity is None else capacity
        sizes = num_experts, max_tokens, hidden, top_k, self.capacity
        if not all(0 < size < 2**32 for size in sizes):
            raise InvalidArgumentError(
                f"the sizes are {sizes}; each must be positive, and fit 32 bits"
            )
        kind = _names.number(_names.DTYPES, self.dtype, "dtype")
        self._comm = comm
        self._handle, self._route_bytes = _native.make_experts(comm._member, kind, *sizes)
        self.id = next(_ids)
        by_id[self.id] = self
        if "torch" in sys.modules:
            import_module("qreduce._expert_operators")

    def dispatch(
        self, x: Any, topk_ids: Any, *, codec: str = "auto", fp8: bool = False
    ) -> Dispatched:
        """Returns rows, counts and a route: `rows[e, :counts[e]]` are local expert e's tokens.

        An id of -1 is no expert. The other rows are zeros while PyTorch records gradients, and
        otherwise undefined. With `fp8`, `rows` is a pair: E4M3 values, and a scale for each 128.
        """
        return self._dispatch(x, topk_ids, codec, fp8, BOTH_HALVES)

    def combine(self, rows: Any, route: Route, topk_weights: Any, *, codec: str = "auto") -> Any:
        """Each token's weighted sum of its experts' rows, in float32 and in top-k order."""
        return self._combine(rows, route, topk_weights, codec, BOTH_HALVES)

    def start_dispatch(
        self, x: Any, topk_ids: Any, *, codec: str = "auto", fp8: bool = False
    ) -> Callable[[], Dispatched]:
        """Only sends. Call the result to receive, and until then leave the inputs as they are."""
        if is_traced(x):
            sys.modules["torch"].ops.qreduce.start_dispatch(
                x.detach(), topk_ids, self.id, codec, fp8
            )
        else:
            self._run_dispatch(x, topk_ids, codec, fp8, SEND_HALF, False)
        return partial(self._dispatch, x, topk_ids, codec, fp8, RECEIVE_HALF)

    def start_combine(
        self, rows: Any, route: Route, topk_weights: Any, *, codec: str = "auto"
    ) -> Callable[[], Any]:
        """As `start_dispatch`."""
        if is_traced(rows):
            operator = sys.modules["torch"].ops.qreduce.start_combine
            operator(rows.detach(), route.table, topk_weights.detach(), self.id, codec)
        else:
            self._run_combine(rows, route.table, topk_weights, codec, SEND_HALF)
        return partial(self._combine, rows, route, topk_weights, codec, RECEIVE_HALF)

    @cached_property
    def _for_weights(self) -> "Experts":
        """Collective. For gradients, it routes each token's ids and weights as its values."""
        sizes = self.num_experts, self.max_tokens, 2 * self.top_k, self.top_k
        return Experts(self._comm, *sizes, "float32", self.capacity)

    def _layout(self) -> list[int]:
        return [self.first_expert, self.local_experts, self.capacity, self._route_bytes]

    def _dispatch(self, x: Any, ids: Any, codec: str, fp8: bool, half: int) -> Dispatched:
        # An expert's product over undefined rows would spoil the gradient of its weights.
        zeroes = _records_gradients(x)
        if not _needs_operator(x):
            results = self._run_dispatch(x, ids, codec, fp8, half, zeroes)
        else:
            operator = sys.modules["torch"].ops.qreduce.dispatch
            results = operator(x, ids, self.id, self._layout(), codec, half, fp8, zeroes, False)
        rows, scales, counts, table = results
        return (rows, scales) if fp8 else rows, counts, Route(table, ids)

    def _combine(self, rows: Any, route: Route, weights: Any, codec: str, half: int) -> Any:
        if not _needs_operator(rows, weights):
            return self._run_combine(rows, route.table, weights, codec, half)
        operator = sys.modules["torch"].ops.qreduce.combine
        return operator(rows, weights.float(), *route, self.id, self._layout(), codec, half, False)

    def _operand(self, array: Any, role: str, stream: int, *shape: int | None) -> Operand:
        """A size of None is any."""
        operand = _calls.operand_on(self._comm._place, array, role, stream)
        if len(operand.shape) != len(shape) or any(
            size not in (None, found) for size, found in zip(shape, operand.shape, strict=True)
        ):
            wanted = ", ".join("tokens" if size is None else str(size) for size in shape)
            raise InvalidArgumentError(
                f"{role} has the shape {operand.shape}; it must be ({wanted})"
            )
        return operand

    def _refusing(self, body: Callable[..., Any], *arguments: Any) -> Any:
        member = self._comm._member
        try:
            return body(current_stream(self._comm._place.ordinal, arguments[0]), *arguments)
        except Exception as failure:
            _calls.count_refusal(member, failure)
            raise

    def _run_dispatch(
        self, x: Any, ids: Any, codec: str, fp8: bool, half: int, zeroes: bool
    ) -> Any:
        return self._refusing(self._submit_dispatch, x, ids, codec, fp8, half, zeroes)

    def _run_combine(self, rows: Any, table: Any, weights: Any, codec: str, half: int) -> Any:
        return self._refusing(self._submit_combine, rows, table, weights, codec, half)

    def _submit_dispatch(
        self, stream: int, x: Any, ids: Any, codec: str, fp8: bool, half: int, zeroes: bool
    ) -> tuple[Any, ...]:
        values = self._operand(x, "x", stream, None, self.hidden)
        _calls.expect(values, "x", self.dtype, values.count)
        choices = self._operand(ids, "topk_ids", stream, values.shape[0], self.top_k)
        if choices.dtype not in ("int32", "int64"):
            raise InvalidArgumentError(f"topk_ids is {choices.dtype}; it must be int32 or int64")
        outputs: tuple[Any, ...] = ()
        addresses = [0] * 4
        if half != SEND_HALF:
            outputs = new_outputs(x, self._layout(), self.dtype, fp8, zeroes)
            addresses = [Operand(output, "an output", stream).address for output in outputs]
            addresses[1] *= fp8
        kinds = _names.number(_names.CODECS, codec, "codec"), _names.DTYPES.index(choices.dtype)
        inputs = values.shape[0], values.address, choices.address
        _native.dispatch(
            self._comm._member, self._handle, stream, half, *kinds, fp8, *inputs, *addresses
        )
        return outputs

    def _submit_combine(
        self, stream: int, rows: Any, table: Any, weights: Any, codec: str, half: int
    ) -> Any:
        results = self._operand(
            rows, "rows", stream, self.local_experts, self.capacity, self.hidden
        )
        _calls.expect(results, "rows", self.dtype, results.count)
        route = self._operand(table, "the route", stream, self._route_bytes)
        weights = weights.float() if is_tensor(weights) else weights.astype("float32", copy=False)
        factors = self._operand(weights, "topk_weights", stream, None, self.top_k)
        tokens = factors.shape[0]
        out = new_array(rows, (0 if half == SEND_HALF else tokens, self.hidden), self.dtype)
        addresses = (
            results.address,
            route.address,
            factors.address,
            Operand(out, "out", stream).address,
        )
        number = _names.number(_names.CODECS, codec, "codec")
        _native.combine(self._comm._member, self._handle, stream, half, number, tokens, *addresses)
        return out


def new_outputs(x: Any, layout: list[int], dtype: str, fp8: bool, zeroes: bool) -> tuple[Any, ...]:
    """A dispatch's rows, scales, counts and route."""
    _, experts, capacity, route_bytes = layout
    hidden = x.shape[1]
    return (
        new_array(x, (experts, capacity, hidden), "float8_e4m3fn" if fp8 else dtype, zeroes),
        new_array(x, (experts, capacity, hidden // FP8_GROUP if fp8 else 0), "float32", zeroes),
        new_array(x, (experts,), "int32"),
        new_array(x, (route_bytes,), "uint8"),
    )
