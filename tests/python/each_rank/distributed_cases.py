"""torch.distributed's functions."""

from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from place import DEVICE, ON_GPU, RANK, WORLD, of_all, same, total, values

import qreduce.torch

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module", autouse=True)
def world():
    bound = {"device_id": DEVICE} if ON_GPU else {}
    dist.init_process_group("qreduce", timeout=timedelta(seconds=60), **bound)
    yield
    dist.destroy_process_group()


@pytest.fixture
def taken():
    """Fails unless qreduce had a part in the test."""
    comm = dist.group.WORLD.communicator(DEVICE)
    before = comm.info.calls
    yield
    comm.synchronize()
    assert comm.info.calls > before


@pytest.mark.parametrize("count", [0, 5, 400_000])
@pytest.mark.parametrize("later", [False, True])
def test_all_reduce(taken, count, later):
    own = values(count, dtype=torch.bfloat16)
    work = dist.all_reduce(own, async_op=later)
    assert work.wait() if later else work is None
    same(own, total(count, dtype=torch.bfloat16))


def test_operations_and_types(taken):
    stacked = torch.stack(of_all(50, dtype=torch.int64))
    for own, op, expected in [
        (stacked[RANK], dist.ReduceOp.MAX, stacked.amax(0)),
        (stacked[RANK], dist.ReduceOp.PRODUCT, stacked.prod(0)),
        (stacked[RANK] > 0, dist.ReduceOp.SUM, (stacked > 0).any(0)),
        (values(50), dist.ReduceOp.AVG, (total(50).cpu() / WORLD).to(DEVICE)),
        (values(50), dist._make_nccl_premul_sum(0.25), total(50) / 4),
        (values(7, 5).T, dist.ReduceOp.SUM, total(7, 5).T),
    ]:
        result = own.clone()
        dist.all_reduce(result, op)
        torch.testing.assert_close(result, expected, rtol=2e-7, atol=0)


def test_gathers(taken):
    whole = torch.empty(WORLD, 4, 3, device=DEVICE)
    dist.all_gather_into_tensor(whole.view(-1, 3), values(4, 3))
    same(whole, torch.stack(of_all(4, 3)))
    for step in (0, 1):
        expected = [values(2 + step * rank, rank=rank) for rank in range(WORLD)]
        parts = [torch.empty_like(part) for part in expected]
        dist.all_gather(parts, expected[RANK])
        same(parts, expected)
    parts = [torch.empty(5, device=DEVICE) for _ in range(WORLD)]
    dist.gather(values(5), parts if RANK == 1 else None, 1)
    if RANK == 1:
        same(parts, of_all(5))


def test_scatters(taken):
    own = torch.empty(4, device=DEVICE)
    dist.reduce_scatter_tensor(own, values(WORLD * 4))
    same(own, total(WORLD * 4).chunk(WORLD)[RANK])
    dist.reduce_scatter(own, list(values(WORLD, 4)))
    same(own, total(WORLD, 4)[RANK])
    dist.scatter(own, of_all(4) if RANK == 2 else None, 2)
    same(own, values(4))


def test_broadcast_and_reduce(taken):
    own = values(9)
    dist.reduce(own, 1)
    same(own, total(9) if RANK == 1 else values(9))
    dist.broadcast(own, 1)
    same(own, total(9))


def test_all_to_all(taken):
    expected = torch.stack(of_all(WORLD, 4))[:, RANK]
    out = torch.empty_like(expected)
    dist.all_to_all_single(out, values(WORLD, 4))
    same(out, expected)
    dist.all_to_all(list(out.zero_()), list(values(WORLD, 4)))
    same(out, expected)
    rows = torch.arange(WORLD, device=DEVICE)
    out = rows.new_empty(WORLD * RANK)
    dist.all_to_all_single(out, rows.repeat_interleave(rows), [RANK] * WORLD, list(range(WORLD)))
    assert out.tolist() == [RANK] * WORLD * RANK


def test_coalesced_and_functional_forms(taken):
    tensors = [values(3), values(400_000)]
    with dist._coalescing_manager(device=DEVICE, async_ops=True) as batch:
        for tensor in tensors:
            dist.all_reduce(tensor)
    batch.wait()
    same(tensors, [total(3), total(400_000)])
    group = dist.group.WORLD
    same(functional.all_gather_tensor(values(3), 0, group) + 0, torch.cat(of_all(3)))
    shares = functional.reduce_scatter_tensor(values(WORLD, 2), "sum", 0, group)
    same(shares[0] + 0, total(WORLD, 2)[RANK])


def test_a_functional_result_may_go_into_the_next_call(taken):
    group = dist.group.WORLD
    pending = functional.all_reduce(values(4, 3), "max", group)
    dist.all_reduce(pending[1:], dist.ReduceOp.MIN)
    dist.broadcast(pending, 0)
    gathered = group.communicator(DEVICE).all_gather(functional.all_reduce(pending, "min", group))
    same(gathered, torch.stack(of_all(4, 3)).amax(0).repeat(WORLD, 1))


def test_the_groups_short_forms(taken):
    group, own, parts = dist.group.WORLD, values(5), [torch.empty(5) for _ in range(WORLD)]
    group.allgather(parts, own.cpu()).wait()
    group.allreduce(own, op=dist.ReduceOp.MAX).wait()
    same(own.cpu(), torch.stack(parts).amax(0))
    shared = values(1).expand(4) if RANK == 1 else values(4)
    group.broadcast(shared, root=1).wait()
    same(shared, values(1, rank=1).expand(4))


def test_objects_and_barriers():
    names = [None] * WORLD
    dist.all_gather_object(names, "r" * RANK)
    dist.barrier()
    assert names == ["r" * rank for rank in range(WORLD)]
    assert dist.get_backend() == "qreduce"


def test_an_asynchronous_call_does_not_wait_for_its_peers(taken):
    own, store = values(400_000), dist.group.WORLD.get_group_store()
    torch.empty(1, device=DEVICE).sum().item()
    if RANK != 0:
        store.wait(["returned"])
    work = dist.all_reduce(own, async_op=True)
    if RANK == 0:
        assert not work.is_completed()
        with pytest.raises(TimeoutError):
            work.wait(timedelta(milliseconds=20))
        store.set("returned", "")
    same(work.get_future().wait()[0], total(400_000))


def test_a_subgroup():
    group = dist.new_group([0, 2])
    if RANK != 1:
        own = values(8)
        dist.all_reduce(own, group=group)
        same(own, values(8, rank=0) + values(8, rank=2))
        assert group.communicator(DEVICE).world == 2
        dist.destroy_process_group(group)
    dist.barrier()


def test_what_qreduce_lacks_goes_to_the_other_library():
    bits = torch.tensor([1 << RANK])
    dist.all_reduce(bits, dist.ReduceOp.BOR)
    assert bits.item() == (1 << WORLD) - 1


def test_the_groups_timeout_names_the_late_rank():
    group, own = dist.new_group(timeout=timedelta(seconds=3)), torch.ones(4)
    store = dist.group.WORLD.get_group_store()
    if RANK == 1:
        store.wait(["timed out"])
    with pytest.raises(qreduce.TimeoutError, match="for rank 1"):
        dist.all_reduce(own, group=group, async_op=RANK == 0).wait()
    store.set("timed out", "")
