"""Every form of a call gives Gloo's result or a refusal. Gloo itself is the reference."""

from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from place import DEVICE, ON_GPU, RANK, WORLD, same
from torch.distributed import ReduceOp

import qreduce.torch

pytestmark = pytest.mark.filterwarnings("ignore")
NEXT, MINUTE = (RANK + 1) % WORLD, timedelta(minutes=1)


@pytest.fixture(scope="module", autouse=True)
def gloo():
    dist.init_process_group("qreduce", timeout=MINUTE)
    yield dist.new_group(backend="gloo", timeout=MINUTE)
    dist.destroy_process_group()


class Maker:
    """Makes tensors of small whole numbers, and remembers them."""

    def __init__(self, device):
        self.device, self.made = device, []

    def __call__(self, *shape, dtype=torch.float32):
        generator = torch.Generator().manual_seed(100 * len(self.made) + RANK)
        self.made.append(torch.randint(0, 4, shape, generator=generator).to(self.device, dtype))
        return self.made[-1]

    def many(self, *shape, count=WORLD, **options):
        return [self(*shape, **options) for _ in range(count)]


def options(kind, **fields):
    opts = getattr(torch._C._distributed_c10d, f"{kind}Options")()
    for name, value in fields.items():
        setattr(opts, name, value)
    return opts


def rooted(kind, root, **fields):
    return options(kind, rootRank=root, **fields)


# Each is refused before any rank waits for another, so each rank may play the root.
REFUSED = {
    **{
        f"{name} with root {root}": lambda g, t, form=form, root=root: form(g, t, root)
        for root in (-1, WORLD, 2**33)
        for name, form in {
            "broadcast": lambda g, t, root: g.broadcast([t(2)], rooted("Broadcast", root)),
            "reduce": lambda g, t, root: g.reduce([t(2)], rooted("Reduce", root)),
            "gather": lambda g, t, root: g.gather([], [t(2)], rooted("Gather", root)),
            "scatter": lambda g, t, root: g.scatter([t(2)], [], rooted("Scatter", root)),
        }.items()
    },
    **{
        f"{name} with {fault}": lambda g, t, form=form, parts=parts: form(g, t(2, 3), parts(t))
        for fault, parts in {
            "a long list": lambda t: t.many(2, 3, count=WORLD + 1),
            "a short list": lambda t: t.many(2, 3, count=WORLD - 1),
            "another type": lambda t: t.many(2, 3, dtype=torch.int32),
            "mixed types": lambda t: [*t.many(2, 3, count=WORLD - 1), t(2, 3).double()],
            "larger tensors": lambda t: t.many(2, 4),
        }.items()
        for name, form in {
            "gather": lambda g, own, parts: g.gather([parts], [own], rooted("Gather", RANK)),
            "scatter": lambda g, own, parts: g.scatter([own], [parts], rooted("Scatter", RANK)),
            "all-gather": lambda g, own, parts: g.allgather([parts], [own]),
            "reduce-scatter": lambda g, own, parts: g.reduce_scatter([own], [parts]),
        }.items()
        # Gloo does not look at the types here, and converts them.
        if name != "reduce-scatter" or "type" not in fault
    },
    "dist.scatter from past the last rank": lambda g, t: dist.scatter(t(2), None, WORLD, g),
    "dist.gather to past the last rank": lambda g, t: dist.gather(t(2), None, WORLD, g),
    "a root tensor past the list": lambda g, t: g.broadcast(
        [t(2)], rooted("Broadcast", 0, rootTensor=1)
    ),
    "reduce with such a tensor": lambda g, t: g.reduce([t(2)], rooted("Reduce", 0, rootTensor=1)),
    "gather into another shape": lambda g, t: g.gather(t.many(3, 2), t(2, 3), RANK),
    "scatter from another shape": lambda g, t: g.scatter(t(2, 3), t.many(3, 2), RANK),
    "gather with no list at the root": lambda g, t: g.gather([], t(2), RANK),
    "scatter with no list at the root": lambda g, t: g.scatter(t(2), [], RANK),
    "gather with a list elsewhere": lambda g, t: g.gather(t.many(2), t(2), NEXT),
    "scatter with a list elsewhere": lambda g, t: g.scatter(t(2), t.many(2), NEXT),
    "gather into two lists": lambda g, t: g.gather(
        [t.many(2), t.many(2)], [t(2)], rooted("Gather", RANK)
    ),
    "all-gather into two lists": lambda g, t: g.allgather([t.many(2), t.many(2)], [t(2)]),
    "all-gather into no list": lambda g, t: g.allgather([], [t(2)]),
    "all-gather into a short tensor": lambda g, t: g._allgather_base(t(WORLD), t(2)),
    "all-gather into a tensor of another type": lambda g, t: g._allgather_base(
        t(2 * WORLD).int(), t(2)
    ),
    "reduce-scatter of a long tensor": lambda g, t: g._reduce_scatter_base(t(2), t(3 * WORLD)),
    "reduce-scatter of a tensor of another type": lambda g, t: g._reduce_scatter_base(
        t(2), t(2 * WORLD).int()
    ),
    "coalesced reduce-scatter of unequal lists": lambda g, t: g.reduce_scatter_tensor_coalesced(
        [t(1)], [t(WORLD), t(WORLD)]
    ),
    "all-reduce of nothing": lambda g, t: g.allreduce([]),
    "all-reduce of a string": lambda g, t: g.allreduce(["x"]),
    "coalesced all-reduce of mixed types": lambda g, t: g.allreduce_coalesced([t(2) > 0, t(4)]),
    "all-to-all of a long list": lambda g, t: g.alltoall(t.many(2), t.many(2, count=WORLD + 1)),
    "all-to-all into a short list": lambda g, t: g.alltoall(t.many(2, count=1), t.many(2)),
    "all-to-all into another type": lambda g, t: g.alltoall(
        t.many(2, dtype=torch.int32), t.many(2)
    ),
    "all-to-all with too few sizes": lambda g, t: g.alltoall_base(t(2), t(2), [2], [2]),
    "all-to-all whose sizes miss the input": lambda g, t: g.alltoall_base(
        t(WORLD), t(WORLD + 1), [1] * WORLD, [1] * WORLD
    ),
    "all-to-all whose sizes miss the output": lambda g, t: g.alltoall_base(
        t(2 * WORLD, 1), t(WORLD, 2), [1] * WORLD, [1] * WORLD
    ),
}
if not ON_GPU:
    # NCCL only counts the values, and so does qreduce on a GPU.
    REFUSED |= {
        "all-gather into another shape": lambda g, t: g.allgather(t.many(3, 2), t(2, 3)),
        "all-gather along the columns": lambda g, t: g._allgather_base(t(2, 3 * WORLD), t(2, 3)),
        "reduce-scatter along the columns": lambda g, t: g._reduce_scatter_base(
            t(WORLD, 2), t(WORLD, 2 * WORLD)
        ),
    }


@pytest.mark.parametrize("form", REFUSED)
def test_what_gloo_refuses_is_refused_at_once_and_the_group_goes_on(gloo, form):
    with pytest.raises((RuntimeError, ValueError, TypeError)):
        REFUSED[form](gloo, Maker("cpu")).wait()
    with pytest.raises((RuntimeError, ValueError, TypeError)):
        REFUSED[form](dist.group.WORLD, Maker(DEVICE))
    own = torch.ones(1, device=DEVICE)
    dist.all_reduce(own)
    assert own.item() == WORLD


def at_root(root, parts):
    return parts if root == RANK else []


def only_the_root_counts(work, own, root):
    work.wait()
    own.mul_(root == RANK)
    return work


SERVED = {
    "all-reduce of one tensor": lambda g, t: g.allreduce(t(5)),
    "all-reduce with an operation": lambda g, t: g.allreduce([t(5)], ReduceOp.MAX),
    "all-reduce by keywords": lambda g, t: g.allreduce(
        tensor=t(5), op=ReduceOp.MIN, timeout=MINUTE
    ),
    "all-reduce with named options": lambda g, t: g.allreduce(
        tensors=[t(5)], opts=options("Allreduce", reduceOp=ReduceOp.PRODUCT)
    ),
    "synchronous all-reduce": lambda g, t: g.allreduce([t(5)], options("Allreduce", asyncOp=False)),
    "all-reduce of a scalar": lambda g, t: g.allreduce(t()),
    "all-reduce of no values": lambda g, t: g.allreduce(t(0, 3)),
    "coalesced all-reduce": lambda g, t: g.allreduce_coalesced([t(2), t(3, 2)]),
    "coalesced all-reduce of one tensor twice": lambda g, t: g.allreduce_coalesced(2 * [t(4)]),
    "coalesced all-reduce of overlapping views": lambda g, t: g.allreduce_coalesced(
        list(t(6).unfold(0, 4, 2))
    ),
    "reduce": lambda g, t: only_the_root_counts(
        g.reduce(own := t(5), 1, ReduceOp.MAX, MINUTE), own, 1
    ),
    "reduce without options": lambda g, t: only_the_root_counts(g.reduce([own := t(5)]), own, 0),
    "broadcast": lambda g, t: g.broadcast(t(5), root=2, timeout=MINUTE),
    "broadcast without options": lambda g, t: g.broadcast([t(5)]),
    "all-gather": lambda g, t: g.allgather(t.many(2, 3), t(2, 3), MINUTE),
    "all-gather by keywords": lambda g, t: g.allgather(
        output_tensors=[t.many()], input_tensors=[t()]
    ),
    "all-gather into a tensor": lambda g, t: g._allgather_base(t(2 * WORLD, 3), input=t(2, 3)),
    "coalesced all-gather of mixed types": lambda g, t: g.allgather_into_tensor_coalesced(
        [t(WORLD), t(WORLD, dtype=torch.int8)], [t(1), t(1, dtype=torch.int8)]
    ),
    "gather": lambda g, t: g.gather(at_root(1, t.many(2)), t(2), 1),
    "scatter": lambda g, t: g.scatter(t(2), at_root(2, t.many(2)), root=2),
    "reduce-scatter": lambda g, t: g.reduce_scatter(t(2), t.many(2), ReduceOp.MAX),
    "coalesced reduce-scatter of mixed types": lambda g, t: g.reduce_scatter_tensor_coalesced(
        [t(1, dtype=torch.bool), t(2)], [t(WORLD, dtype=torch.bool), t(2 * WORLD)]
    ),
    "all-to-all": lambda g, t: g.alltoall_base(t(WORLD, 2), t(WORLD, 2), [], [], MINUTE),
    "barrier": lambda g, t: g.barrier(MINUTE),
    **{
        f"{name} of {dtype}": lambda g, t, form=form, dtype=dtype: form(g, t(6, dtype=dtype))
        for dtype in (torch.bool, torch.int8, torch.float16, torch.float64)
        for name, form in {
            "sum": lambda g, own: g.allreduce(own),
            "product": lambda g, own: g.allreduce(own, ReduceOp.PRODUCT),
            "broadcast": lambda g, own: g.broadcast(own, 1),
        }.items()
    },
}
# NCCL has none of these.
FOR_GLOO = {
    "all-reduce of two tensors": lambda g, t: g.allreduce([t(5), t(5)]),
    "broadcast of two tensors": lambda g, t: g.broadcast(
        [t(5), t(5)], rooted("Broadcast", 1, rootTensor=1)
    ),
    "all-gather of two tensors": lambda g, t: g.allgather(
        [t.many(2, count=2 * WORLD), t.many(2, count=2 * WORLD)], [t(2), t(2)]
    ),
    "bitwise all-reduce": lambda g, t: g.allreduce(t(5, dtype=torch.int32), ReduceOp.BXOR),
    "coalesced all-gather of lists": lambda g, t: g.allgather_coalesced(
        [[part] for part in t.many(2)], [t(2)]
    ),
}


@pytest.mark.parametrize("form", SERVED | FOR_GLOO)
def test_what_gloo_accepts_gives_its_result(gloo, form):
    call, device = (SERVED[form], DEVICE) if form in SERVED else (FOR_GLOO[form], "cpu")
    comm = dist.group.WORLD.communicator("cpu" if form == "barrier" else device)
    gloos, ours, before = Maker("cpu"), Maker(device), comm.info.calls
    call(gloo, gloos).wait()
    call(dist.group.WORLD, ours).wait()
    same([tensor.cpu() for tensor in ours.made], gloos.made)
    assert (comm.info.calls > before) == (form in SERVED)


def test_a_list_of_another_type_is_not_converted():
    own = Maker(DEVICE)
    with pytest.raises(qreduce.InvalidArgumentError, match="float32.*int32"):
        dist.group.WORLD.reduce_scatter(own(2), own.many(2, dtype=torch.int32))


def test_a_negated_view_is_reduced_by_its_values():
    own = torch._neg_view(torch.full((1,), float(RANK), device=DEVICE))
    dist.all_reduce(own, ReduceOp.MIN)
    assert own.item() == 1 - WORLD


def test_a_synchronous_call_has_its_result_too():
    own = torch.ones(2, device=DEVICE)
    work = dist.group.WORLD.allreduce([own], options("Allreduce", asyncOp=False))
    assert work.get_future().wait()[0].tolist() == [WORLD] * 2


def test_short_and_long_forms_may_meet():
    parts, own = Maker(DEVICE).many(1), torch.full((1,), float(RANK), device=DEVICE)
    if RANK == 0:
        dist.group.WORLD.allgather(parts, own).wait()
    else:
        dist.all_gather(parts, own)
    assert torch.cat(parts).tolist() == list(range(WORLD))


def test_the_released_keywords_still_work():
    group, own = dist.group.WORLD, torch.full((1,), float(RANK), device=DEVICE)
    whole, back = own.new_empty(WORLD), own.new_empty(WORLD)
    group._allgather_base(whole=whole, own=own).wait()
    group.alltoall_base(out=back, values=whole, receives=[], sends=[]).wait()
    assert back.tolist() == [RANK] * WORLD
    group._reduce_scatter_base(out=own, whole=whole).wait()
    assert own.item() == RANK * WORLD
    group.allreduce([own], opts=ReduceOp.MAX).wait()
    assert own.item() == (WORLD - 1) * WORLD
    group.allreduce([own], None, ReduceOp.MIN).wait()
    assert own.item() == (WORLD - 1) * WORLD
    group.broadcast(tensors=[back], root=1).wait()
    assert back.tolist() == [1] * WORLD
