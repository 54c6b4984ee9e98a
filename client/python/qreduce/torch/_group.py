"""The methods that torch.distributed calls on a process group."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import distributed_c10d as c10d

from .. import _names, _native
from .._arrays import arrived
from . import _tasks
from ._base import GroupBase
from ._lanes import Task, Work
from ._tasks import Reduction

Tensors = list[Tensor]

_OP_NUMBERS = {
    int(op): _names.OPS.index(name)
    for op, name in _tasks.OPS.items()
    if op != dist.ReduceOp.PREMUL_SUM
}
_ENDED = Work([])


def _with_short_forms(method: Callable[..., dist.Work]) -> Callable[..., dist.Work]:
    """The overloads for single tensors, which PyTorch itself never calls, go to the others."""

    @functools.wraps(method)
    def either(self: GroupBase, *arguments: Any, **named: Any) -> dist.Work:
        if not named and not any(isinstance(one, Tensor) for one in arguments):
            return method(self, *arguments)
        return getattr(self._others, method.__name__)(*arguments, **named)

    return either


class ProcessGroup(GroupBase):
    """What `init_process_group("qreduce")` and `new_group` make."""

    def _start(self, task: Task, inputs: Tensors, outputs: Tensors, opts: Any) -> Work | None:
        """None if the call is for another library."""
        lane = self._lane((inputs or outputs)[0]) if inputs or outputs else None
        if lane is None:
            return None
        for tensor in (*inputs, *outputs):
            arrived(tensor)
        later = (opts is None or opts.asyncOp) and not self._is_coalescing
        return lane.run(task, inputs, outputs, later)

    def _start_reduction(
        self, task: Callable[[Reduction, Any], None], inputs: Tensors, outputs: Tensors, opts: Any
    ) -> Work | None:
        reduction = Reduction(opts.reduceOp, inputs[0].dtype)
        if not reduction.name:
            return None
        return self._start(functools.partial(task, reduction), inputs, outputs, opts)

    def _reduced_at_once(self, tensor: Tensor, opts: Any) -> bool:
        """The commonest call, in as little Python as it can be."""
        dtype = _tasks.NUMBERS.get(tensor.dtype)
        op = _OP_NUMBERS.get(opts.reduceOp.op.value)
        if dtype is None or op is None or type(tensor) is not Tensor:
            return False
        if tensor.is_sparse or not tensor.is_contiguous():
            return False
        if (gpu := self._gpu) is not None and tensor.get_device() == gpu.ordinal:
            member, stream = gpu.comm._member, torch._C._cuda_getCurrentRawStream(gpu.ordinal)
        elif (host := self._host) is not None and tensor.is_cpu and host.is_free():
            member, stream = host.comm._member, 0
        else:
            return False
        address = tensor.data_ptr()
        _native.submit(member, stream, 0, dtype, op, 0, address, address, tensor.numel(), None)
        return True

    def allreduce(self, tensors: Tensors | Tensor, opts: Any = None, op: Any = None) -> dist.Work:
        tensors = [tensors] if isinstance(tensors, Tensor) else tensors
        if not isinstance(opts, dist.AllreduceOptions):
            op, opts = op if opts is None else opts, dist.AllreduceOptions()
            opts.reduceOp = dist.ReduceOp.SUM if op is None else op
        elif not opts.asyncOp and len(tensors) == 1 and self._reduced_at_once(tensors[0], opts):
            return _ENDED
        return self._start_reduction(
            lambda how, comm: how.all_reduce(comm, tensors), tensors, tensors, opts
        ) or self._others.allreduce(tensors, opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> dist.Work:
        opts = opts or dist.AllreduceCoalescedOptions()
        return self._start_reduction(
            lambda how, comm: how.all_reduce(comm, tensors), tensors, tensors, opts
        ) or self._others.allreduce_coalesced(tensors, opts)

    @_with_short_forms
    def reduce(self, tensors: Tensors, opts: Any) -> dist.Work:
        (tensor,), root = tensors, opts.rootRank
        return self._start_reduction(
            lambda how, comm: how.reduce(comm, tensor, tensor, root), tensors, tensors, opts
        ) or self._others.reduce(tensors, opts)

    @_with_short_forms
    def reduce_scatter(self, outs: Tensors, lists: list[Tensors], opts: Any = None) -> dist.Work:
        opts = opts or dist.ReduceScatterOptions()
        return self._start_reduction(
            lambda how, comm: how.scatter_list(comm, lists[0], outs[0]), lists[0], outs, opts
        ) or self._others.reduce_scatter(outs, lists, opts)

    def _reduce_scatter_base(self, out: Tensor, whole: Tensor, opts: Any = None) -> dist.Work:
        opts = opts or dist.ReduceScatterOptions()
        return self._start_reduction(
            lambda how, comm: how.scatter(comm, [whole], [out]), [whole], [out], opts
        ) or self._others._reduce_scatter_base(out, whole, opts)

    def reduce_scatter_tensor_coalesced(
        self, outs: Tensors, wholes: Tensors, opts: Any = None
    ) -> dist.Work:
        opts = opts or dist.ReduceScatterOptions()
        return self._start_reduction(
            lambda how, comm: how.scatter(comm, wholes, outs), wholes, outs, opts
        ) or self._others.reduce_scatter_tensor_coalesced(outs, wholes, opts)

    @_with_short_forms
    def allgather(self, lists: list[Tensors], owns: Tensors, opts: Any = None) -> dist.Work:
        return self._start(
            lambda comm: _tasks.all_gather_list(comm, owns[0], lists[0]), owns, lists[0], opts
        ) or self._others.allgather(lists, owns, opts or c10d.AllgatherOptions())

    def _allgather_base(self, whole: Tensor, own: Tensor, opts: Any = None) -> dist.Work:
        return self._start(
            lambda comm: _tasks.all_gather(comm, [own], [whole]), [own], [whole], opts
        ) or self._others._allgather_base(whole, own, opts or c10d.AllgatherOptions())

    def allgather_into_tensor_coalesced(
        self, wholes: Tensors, owns: Tensors, opts: Any = None
    ) -> dist.Work:
        return self._start(
            lambda comm: _tasks.all_gather(comm, owns, wholes), owns, wholes, opts
        ) or self._others.allgather_into_tensor_coalesced(
            wholes, owns, opts or c10d.AllgatherOptions()
        )

    def broadcast(self, tensors: Tensors | Tensor, opts: Any = None, root: int = 0) -> dist.Work:
        listed = [tensors] if isinstance(tensors, Tensor) else tensors
        if not isinstance(opts, dist.BroadcastOptions):
            root, opts = opts or root, dist.BroadcastOptions()
            opts.rootRank = root
        root = opts.rootRank
        return self._start(
            lambda comm: comm.broadcast(listed[0], root=root), listed, listed, opts
        ) or self._others.broadcast(listed, opts)

    @_with_short_forms
    def scatter(self, outs: Tensors, lists: list[Tensors], opts: Any) -> dist.Work:
        parts, received = lists[0] if lists else [], {opts.rootRank: outs[0]}
        return self._start(
            lambda comm: _tasks.exchange(comm, dict(enumerate(parts)), received), parts, outs, opts
        ) or self._others.scatter(outs, lists, opts)

    @_with_short_forms
    def gather(self, lists: list[Tensors], owns: Tensors, opts: Any) -> dist.Work:
        parts, sent = lists[0] if lists else [], {opts.rootRank: owns[0]}
        return self._start(
            lambda comm: _tasks.exchange(comm, sent, dict(enumerate(parts))), owns, parts, opts
        ) or self._others.gather(lists, owns, opts)

    def alltoall(self, outs: Tensors, parts: Tensors, opts: Any = None) -> dist.Work:
        sent, received = dict(enumerate(parts)), dict(enumerate(outs))
        return self._start(
            lambda comm: _tasks.exchange(comm, sent, received), parts, outs, opts
        ) or self._others.alltoall(outs, parts, opts or dist.AllToAllOptions())

    def alltoall_base(
        self, out: Tensor, values: Tensor, receives: list[int], sends: list[int], opts: Any = None
    ) -> dist.Work:
        return self._start(
            lambda comm: _tasks.all_to_all(comm, values, out, sends, receives),
            [values],
            [out],
            opts,
        ) or self._others.alltoall_base(
            out, values, receives, sends, opts or dist.AllToAllOptions()
        )

    def barrier(self, opts: Any = None) -> dist.Work:
        opts = opts or dist.BarrierOptions()
        if self._host is None:
            return self._others.barrier(opts)
        if self._gpu is not None:
            self._gpu.synchronize()
        return self._host.run(lambda comm: comm.barrier(), [], [], opts.asyncOp)

    # As later releases of PyTorch name them.
    all_gather_single = _allgather_base
    all_gather_single_coalesced = allgather_into_tensor_coalesced
    reduce_scatter_single = _reduce_scatter_base
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced
    all_to_all_single = alltoall_base


def batch_point_to_point(original: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    """PyTorch 2.11 sends a subclass's batch one by one, and NCCL then deadlocks on a ring."""

    @functools.wraps(original)
    def batch_isend_irecv(p2p_op_list: list[Any]) -> Any:
        first = p2p_op_list[0] if p2p_op_list else None
        if first is None or not isinstance(first.group, ProcessGroup) or not first.tensor.is_cuda:
            return original(p2p_op_list)
        with c10d._coalescing_manager(first.group, first.tensor.device, async_ops=True) as batch:
            for step in p2p_op_list:
                peer = {"group_dst" if step.op is dist.isend else "group_src": step.group_peer}
                step.op(step.tensor, group=step.group, tag=step.tag, **peer)
        return batch.works

    return batch_isend_irecv
